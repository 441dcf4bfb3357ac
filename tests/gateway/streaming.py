"""The tests' own HTTP/2, gRPC and WebSocket origins."""

import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import h2.config
import h2.connection
import h2.events
import websockets.sync.server
from hpack import NeverIndexedHeaderTuple
from hyperframe.frame import GoAwayFrame

from tests.gateway.origins import Seen


class Http2(socketserver.BaseRequestHandler):
    """Answers a request with its body's size, /zeros/N with N MiB, and /goaway after saying that it is going."""

    def handle(self):
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self.h2.initiate_connection()
        self.seen, self.unsent = {}, {}
        while data := self.request.recv(1 << 20):
            for event in self.h2.receive_data(data):
                self._take(event)
            self._send()

    def _take(self, event):
        if isinstance(event, h2.events.RequestReceived):
            headers = [(name.decode(), value.decode()) for name, value in event.headers]
            hidden = [each[0].decode() for each in event.headers if isinstance(each, NeverIndexedHeaderTuple)]
            found = dict(headers)
            headers += [("never-indexed", name) for name in hidden]
            self.seen[event.stream_id] = Seen(found[":method"], found[":path"], headers, self.client_address, "")
        elif isinstance(event, h2.events.DataReceived):
            self.seen[event.stream_id].body += event.data
            self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.StreamReset):
            self.unsent.pop(event.stream_id, None)
        elif isinstance(event, h2.events.StreamEnded):
            seen = self.seen.pop(event.stream_id)
            self.server.world.log.requests.append(seen)
            if seen.target == "/goaway":
                self.request.sendall(self.h2.data_to_send() + GoAwayFrame(last_stream_id=event.stream_id).serialize())
            mebibytes = seen.target.partition("/zeros/")[2]
            self.h2.send_headers(event.stream_id, [(":status", "200")])
            self.unsent[event.stream_id] = memoryview(
                bytes(int(mebibytes) << 20) if mebibytes else b"%d" % len(seen.body)
            )

    def _send(self):
        for number, data in list(self.unsent.items()):
            while size := min(len(data), self.h2.local_flow_control_window(number), 16384):
                self.h2.send_data(number, bytes(data[:size]), end_stream=size == len(data))
                data = self.unsent[number] = data[size:]
                if not data:
                    del self.unsent[number]
                    break
        self.request.sendall(self.h2.data_to_send())


@contextmanager
def grpc_origin(address, certificate):
    """/Echo/Chat echoes each message, with the call's credential for `who`. /Echo/Fail fails before any message."""

    def chat(messages, context):
        credential = dict(context.invocation_metadata()).get("authorization", "")
        context.set_trailing_metadata([("x-seen", credential)])
        for message in messages:
            yield credential.encode() if message == b"who" else message

    def fail(_, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "nothing here")

    methods = {"Chat": grpc.stream_stream_rpc_method_handler(chat), "Fail": grpc.unary_unary_rpc_method_handler(fail)}
    with ThreadPoolExecutor(4) as threads:
        server = grpc.server(threads, [grpc.method_handlers_generic_handler("Echo", methods)])
        pair = (certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())
        server.add_secure_port("{}:{}".format(*address), grpc.ssl_server_credentials([pair]))
        server.start()
        try:
            yield
        finally:
            server.stop(0).wait()


@contextmanager
def websocket_origin(address, context):
    """Echoes. For `who` it sends the connection's credential, in fragments of three characters."""

    def converse(connection):
        credential = connection.request.headers.get("authorization", "")
        fragments = [credential[at : at + 3] for at in range(0, len(credential), 3)]
        for message in connection:
            connection.send(fragments if message == "who" else message)

    with websockets.sync.server.serve(converse, *address, ssl=context) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
