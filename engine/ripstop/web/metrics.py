"""The route that Prometheus scrapes."""

from fastapi import Response

from ripstop.web.access import CallersClient


def metrics(client: CallersClient) -> Response:
    return Response(client.metrics(), media_type="text/plain; version=0.0.4", headers={"Cache-Control": "no-store"})
