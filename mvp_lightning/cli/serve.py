"""`mvp serve`."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Sequence
from dataclasses import fields

from mvp_lightning.cli.arguments import Parser, positive
from mvp_lightning.cli.pack_flags import add_pack_flags, load_predictor, named_packs
from mvp_lightning.errors import MVPError, require_extra
from mvp_lightning.serve.limits import Limits

log = logging.getLogger(__name__)
TOKEN_VARIABLE = "MVP_SERVE_TOKEN"
GRACE_SECONDS = 300
"""How long the requests in flight may take after SIGTERM."""


def serve(args: Sequence[str]) -> None:
    """Answer for many packs over HTTP. Concurrent requests share batches, whatever their tasks."""
    parser = Parser("serve", serve.__doc__)
    add_pack_flags(parser)
    parser.add_argument("--host", default="127.0.0.1", help="Default: this machine only.")
    parser.add_argument("--port", type=int, default=8000, help="Default: 8000. With 0, any free one.")
    parser.add_argument(
        "--token",
        default=os.environ.get(TOKEN_VARIABLE),
        help=f"Require this bearer token. Default: ${TOKEN_VARIABLE}.",
    )
    for limit in fields(Limits):
        summary = f"{limit.metadata['help']} Default: {limit.default:,}."
        parser.add_argument(f"--{limit.name}", metavar="N", type=positive, default=limit.default, help=summary)
    options = parser.parse_args(args)
    if options.token is not None and not options.token.strip():
        raise MVPError(f"The token is empty. Give one, or leave out --token and unset {TOKEN_VARIABLE}.")
    limits, packs = Limits(*(getattr(options, limit.name) for limit in fields(Limits))), named_packs(options)
    require_extra("serve", "fastapi", "uvicorn", "prometheus_client")
    import uvicorn

    from mvp_lightning.serve.app import make_app

    with _bind(options.host, options.port) as listener:
        app = make_app(load_predictor(packs, options), limits, options.token, options.batch_size)
        listener.listen()
        host, port = listener.getsockname()[:2]
        if not options.token and not (host.startswith("127.") or host == "::1"):
            log.warning("Anyone who can reach this machine can use the server. --token restricts that.")
        log.info("Serving %s on http://%s:%d", ", ".join(packs), f"[{host}]" if ":" in host else host, port)
        signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again once it has drained.
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=GRACE_SECONDS, ws="none")
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    """Take the port. This is done before the model loads, so that a port in use shows at once."""
    if not 0 <= port < 2**16:
        raise MVPError(f"--port must be from 0 to 65535, not {port}.")
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        if sys.platform != "win32":  # There it would take a port that is in use.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise MVPError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port.") from error
    return listener
