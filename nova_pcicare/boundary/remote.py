"""Sends requests to many of nova's services at once, over their cells' brokers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
import contextlib
import json
import math
import queue
import threading
import time
from typing import Any

from oslo_config import cfg
import oslo_messaging
from oslo_messaging import opts

from nova_pcicare import errors, text
from nova_pcicare.boundary import messaging, queues
from nova_pcicare.boundary.cells import COMPUTE, CONDUCTOR, SCHEDULER, Service

#: Controllers answer on nova's own topics, which spares each worker a connection.
TOPICS = {COMPUTE: messaging.TOPIC, CONDUCTOR: "conductor", SCHEDULER: "scheduler"}
_OVERRIDES = {
    # Or our reply queue could get the name of a running service's.
    "use_queue_manager": False,
    # A connection takes longer to open than to send many requests on.
    "rpc_conn_pool_size": 4,
    "conn_pool_min_size": 1,
    # Their senders would keep the command from ending.
    "metrics_enabled": False,
    "tracing_enabled": False,
}
_THREADS = 64
#: For a service that nova counts as down.
_SHORT_TIMEOUT = 1
_TIME_TO_CONNECT = 10
_NO_ENDPOINT = oslo_messaging.UnsupportedVersion.__name__
_NOT_OURS = "It runs an earlier nova-pcicare or none, or has remote_commands off."


class Remote:
    """Its connections end with the process, as nova-manage's do."""

    def __init__(self, conf: Any) -> None:
        self._conf = conf
        self._transports: dict[str | None, Any] = {}
        oslo_messaging.set_transport_defaults("nova")
        for group, options in _messaging_options().items():
            conf.register_opts(options, group)
            for name in _OVERRIDES.keys() & {option.dest for option in options}:
                conf.set_override(name, _OVERRIDES[name], group)

    def ask(
        self, operation: str, arguments: Mapping[Service, Any], timeout: float
    ) -> Iterator[tuple[Service, Any]]:
        """Yield each service as it answers, with its result or a ``PciCareError``."""
        waiting: queue.Queue[tuple[Service, Any, str]] = queue.Queue()
        answers: queue.Queue[tuple[Service, Any]] = queue.Queue()
        # Those that will time out go first, and do so while the others answer.
        for service in sorted(arguments, key=lambda each: not each.down):
            body = json.dumps(arguments[service])
            if len(body) > messaging.MAX_REQUEST:
                raise errors.PciCareError(
                    f"The request is over {messaging.MAX_REQUEST} bytes. Shorten it."
                )
            waiting.put((service, self._client(service, timeout), body))

        def work() -> None:
            with contextlib.suppress(queue.Empty):
                while True:
                    service, client, body = waiting.get_nowait()
                    answers.put((service, call(service, client, operation, body)))

        # Daemons, since oslo.messaging waits for a dead broker for ever.
        for _ in range(min(len(arguments), _THREADS)):
            threading.Thread(target=work, daemon=True).start()
        rounds, left = math.ceil(len(arguments) / _THREADS), set(arguments)
        deadline = time.monotonic() + rounds * timeout + _TIME_TO_CONNECT
        with contextlib.suppress(queue.Empty):
            while left:
                answer = answers.get(timeout=max(deadline - time.monotonic(), 0))
                left.remove(answer[0])
                yield answer
        for service in left:
            yield service, _no_broker(service, "it did not answer")

    def _client(self, service: Service, timeout: float) -> Any:
        url = service.transport_url
        if url not in self._transports:
            self._transports[url] = oslo_messaging.get_rpc_transport(self._conf, url)
        return oslo_messaging.get_rpc_client(
            self._transports[url],
            target(TOPICS[service.binary], service.host),
            timeout=min(timeout, _SHORT_TIMEOUT) if service.down else timeout,
            retry=1,
            # RabbitMQ then says at once that nothing listens there.
            transport_options=oslo_messaging.TransportOptions(at_least_once=True),
        )


def target(topic: str, host: str) -> Any:
    return oslo_messaging.Target(
        topic=topic,
        server=host,
        namespace=messaging.NAMESPACE,
        version=messaging.VERSION,
    )


def _messaging_options() -> dict[str | None, list[cfg.Opt]]:
    """Some releases of oslo.messaging put a group only in the global configuration."""
    unlisted = {
        name: [each["opt"] for each in group._opts.values()]
        for name, group in cfg.CONF._groups.items()
        if name.startswith("oslo_messaging_")
    }
    return {**unlisted, **dict(opts.list_opts())}


def call(service: Service, client: Any, operation: str, arguments: str) -> Any:
    try:
        answer = json.loads(
            client.call({}, "request", operation=operation, arguments=arguments)
        )
    except Exception as error:
        return _explain(service, error, client.transport)
    if "error" not in answer:
        return answer["result"]
    kinds = (errors.Unsupported, errors.Unprotected, errors.NotHere)
    kind = next((k for k in kinds if k.code == answer["code"]), errors.PciCareError)
    return kind(text.one_line(answer["error"]))


def _explain(service: Service, error: Exception, transport: Any) -> errors.PciCareError:
    timed_out = isinstance(error, oslo_messaging.MessagingTimeout)
    unheard = isinstance(error, oslo_messaging.MessageUndeliverable)
    if service.down and (timed_out or unheard):
        return errors.HostDown(f"Its {service.binary} is down.")
    if unheard and service.binary != COMPUTE:
        # With or without our hooks, it would have a queue on its own broker.
        return errors.OtherBroker()
    if timed_out and service.binary == COMPUTE:
        unheard = queues.remove_if_abandoned(transport, service.host)
    if timed_out and not unheard:
        return errors.NoAnswer(
            "Nova counts it as up, but it did not answer. If it runs this release of "
            "nova-pcicare, try a longer --reply-timeout."
        )
    if unheard or getattr(error, "exc_type", type(error).__name__) == _NO_ENDPOINT:
        return errors.Unsupported(_NOT_OURS)
    if isinstance(error, (oslo_messaging.MessageDeliveryFailure, OSError)):
        return _no_broker(service, text.one_line(error))
    first_line = text.one_line(str(error).partition("\n")[0])
    return errors.PciCareError(f"The request failed: {first_line}. See its log.")


def _no_broker(service: Service, why: str) -> errors.PciCareError:
    return errors.NoAnswer(f"The broker of cell {service.cell} cannot be used: {why}.")
