"""Starting a pass, whatever the kind of its dataset."""

from stoker.order.stream.order import StreamOrder
from stoker.runtime.engine import Engine, Request, Running
from stoker.runtime.streaming import start_stream


def start_request(engine: Engine, request: Request, rehearsal: bool) -> Running:
    if isinstance(request.order, StreamOrder):
        return start_stream(engine, request, rehearsal)
    return engine.start(request, rehearsal=rehearsal)
