"""The tests' own HTTP/2, gRPC and WebSocket origins."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import websockets.sync.server
from hyperframe.frame import GoAwayFrame

from podbay.verify import http2_origin


class Http2(http2_origin.Http2):
    """Answers a request with its body's size, /zeros/N with N MiB, and /goaway after saying that it is going."""

    def _body_for(self, seen, stream):
        if seen.target == "/goaway":
            self.request.sendall(self._h2.data_to_send() + GoAwayFrame(last_stream_id=stream).serialize())
        mebibytes = seen.target.partition("/zeros/")[2]
        return bytes(int(mebibytes) << 20) if mebibytes else super()._body_for(seen, stream)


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
