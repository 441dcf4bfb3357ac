"""An origin that speaks HTTP/2."""

from __future__ import annotations

import h2.config
import h2.connection
import h2.events
from hpack import NeverIndexedHeaderTuple

from podbay.verify.origins import Handler, Seen


class Http2(Handler):
    """It notes the fields that were kept out of the HPACK table as `never-indexed`."""

    def handle(self) -> None:
        self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self._h2.initiate_connection()
        self._seen: dict[int, Seen] = {}
        self._unsent: dict[int, memoryview] = {}
        while data := self.request.recv(1 << 20):
            for event in self._h2.receive_data(data):
                self._take(event)
            self._send()

    def _body_for(self, seen: Seen, stream: int) -> bytes:
        return b"%d" % len(seen.body)

    def _take(self, event: h2.events.Event) -> None:
        if isinstance(event, h2.events.RequestReceived):
            headers = [(name.decode(), value.decode()) for name, value in event.headers]
            hidden = [each[0].decode() for each in event.headers if isinstance(each, NeverIndexedHeaderTuple)]
            found = dict(headers)
            headers += [("never-indexed", name) for name in hidden]
            self._seen[event.stream_id] = Seen(found[":method"], found[":path"], headers, self.client_address, "")
        elif isinstance(event, h2.events.DataReceived):
            self._seen[event.stream_id].body += event.data
            self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.StreamReset):
            self._unsent.pop(event.stream_id, None)
        elif isinstance(event, h2.events.StreamEnded):
            self.world.log.requests.append(seen := self._seen.pop(event.stream_id))
            self._unsent[event.stream_id] = memoryview(self._body_for(seen, event.stream_id))
            self._h2.send_headers(event.stream_id, [(":status", "200")])

    def _send(self) -> None:
        for number, data in list(self._unsent.items()):
            while size := min(len(data), self._h2.local_flow_control_window(number), 16384):
                self._h2.send_data(number, bytes(data[:size]), end_stream=size == len(data))
                data = self._unsent[number] = data[size:]
                if not data:
                    del self._unsent[number]
                    break
        self.request.sendall(self._h2.data_to_send())
