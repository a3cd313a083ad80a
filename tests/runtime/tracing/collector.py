"""An OTLP receiver on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector:
    def __init__(self):
        self.spans = spans = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                    spans.extend(_plain(it) for each in resource.scope_spans for it in each.spans)
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def has(self, name):
        return any(span.name == name for span in self.spans)

    def paths(self):
        """Each span with those above it, once all are shown to be one whole trace."""
        by_id = {span.id: span for span in self.spans}
        assert len(by_id) == len(self.spans), "a span came twice"
        assert len({span.trace for span in self.spans}) == 1
        assert [span.name for span in self.spans if span.parent and span.parent not in by_id] == []
        assert sum(not span.parent for span in self.spans) == 1

        def path(span):
            return f"{path(by_id[span.parent])} > {span.name}" if span.parent else span.name

        return sorted(map(path, self.spans))


def _plain(span):
    return SimpleNamespace(
        name=span.name,
        trace=span.trace_id,
        id=span.span_id,
        parent=span.parent_span_id,
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        status={it.key: it.value.string_value for it in span.attributes}.get("handoffs.status"),
    )
