"""What `refusals=` and `reconcile(in_flight=)` accept, and what they say to the rest."""

from datetime import timedelta

import httpx
import pytest
import requests
import stripe

from ripstop import App, NotDone, OutcomeUnknown
from ripstop.errors import RipstopError, UsageError


class Declined(Exception): ...


class SlowBank(TimeoutError): ...


def refund(order: str) -> str: ...


def declare(**options):
    return App().step(**options)(refund)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (Declined, (Declined,)),
        ([stripe.CardError, KeyError], (stripe.CardError, KeyError)),
        ({ConnectionRefusedError}, (ConnectionRefusedError,)),
        ((httpx.ConnectError, httpx.ConnectTimeout), (httpx.ConnectError, httpx.ConnectTimeout)),
        (None, ()),
    ],
)
def test_refusals_are_one_class_or_several_and_variants_keep_them(given, kept):
    assert declare(refusals=given).options(retries=1).code.refusals == kept


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("Declined", "'Declined'. Write exception classes"),
        (Declined("no"), r"Declined\('no'\). Write exception classes"),
        ((Declined, 402), "402. Write exception classes"),
        (KeyboardInterrupt, ".* Write exception classes"),
        (NotDone, "NotDone, which is retried"),
        (Exception, "Exception, and so TimeoutError, which can be raised after the request has gone out"),
        (OSError, "OSError, and so TimeoutError"),
        (ConnectionError, "ConnectionError, which can"),
        (BrokenPipeError, "BrokenPipeError, which can"),
        (SlowBank, "SlowBank, which can"),
        (OutcomeUnknown, "OutcomeUnknown, which can"),
        (RipstopError, "RipstopError, and so OutcomeUnknown"),
        (stripe.StripeError, "StripeError, and so APIConnectionError"),
        (requests.RequestException, "RequestException, and so ConnectionError"),
        (httpx.HTTPError, "HTTPError, and so TimeoutException"),
        (httpx.ReadTimeout, "ReadTimeout, which can"),
    ],
)
def test_a_refusal_must_be_a_class_that_covers_no_lost_reply(given, message):
    with pytest.raises(UsageError, match=f"refusals= of refund has {message}"):
        declare(refusals=given)


@pytest.mark.parametrize(
    ("given", "kept"), [(" 30S ", 30), (timedelta(minutes=2), 120), ("0s", 0), (0, 0), (None, None)]
)
def test_in_flight_is_a_duration(given, kept):
    step = declare()
    assert step.reconcile(in_flight=given)(refund) is refund
    assert (step.code.reconciler, step.code.in_flight) == (refund, kept)


def test_reconcile_needs_no_options():
    bare, named = declare(), declare()
    assert bare.reconcile(refund) is named.reconcile(function=refund) is refund
    assert (bare.code.reconciler, bare.code.in_flight, named.code.reconciler) == (refund, None, refund)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: declare().reconcile(in_flight="soon"), "in_flight= of refund is 'soon', which is not a duration"),
        (lambda: declare().reconcile(in_flight=-1), "in_flight= of refund is -1"),
        (lambda: declare().reconcile(in_flight=True), "in_flight= of refund is True"),
        (lambda: declare().reconcile("30s"), r'by name: @refund.reconcile\(in_flight="30s"\)'),
        (lambda: declare().reconcile(in_flight="30s")(lambda: None), r"must take \(order\)"),
        (lambda: declare(effect="read").reconcile(in_flight="30s")(refund), "needs no reconcile"),
        (lambda: declare(in_flight="30s"), "belongs on its reconcile function: @refund.reconcile"),
        (lambda: declare(refusal=Declined), r"Did you mean 'refusals'\?"),
        (lambda: declare().options(refusals=Declined), r"cannot change for one call. Give it in @app.step\(refusals="),
    ],
)
def test_a_misplaced_or_wrong_option_names_its_fix(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
