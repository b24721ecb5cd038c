"""The route that Prometheus scrapes."""

from fastapi import Response

from ripstop.web.access import CallersClient


def metrics(client: CallersClient) -> Response:
    """The journal's figures for Prometheus, or those of the token's tenant."""
    return Response(client.metrics(), media_type="text/plain; version=0.0.4")
