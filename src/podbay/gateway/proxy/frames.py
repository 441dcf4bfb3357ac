"""h2's connection, with the bounds that a hostile peer calls for."""

from __future__ import annotations

from collections.abc import Iterable

import h2.config
import h2.connection
import h2.events
import hpack
from h2.settings import SettingCodes, Settings
from hyperframe.frame import Frame, GoAwayFrame

from podbay.gateway.proxy.http1 import LONGEST_HEAD

MOST_STREAMS = 100

_FIRST_WINDOW = 65535


class _Decoder(hpack.Decoder):
    def decode(self, data: bytes, raw: bool = False) -> Iterable[hpack.HeaderTuple]:
        # hpack checks the size only after decoding a field, which for a megabyte stops the process for a second.
        if len(data) > LONGEST_HEAD:
            raise hpack.OversizedHeaderListError
        return super().decode(data, raw)


class _Encoder(hpack.Encoder):
    """Its table only ever shrinks. Otherwise the peer would choose how much memory it takes."""

    @property
    def header_table_size(self) -> int:
        return self.header_table.maxsize

    @header_table_size.setter
    def header_table_size(self, value: int) -> None:
        if value < self.header_table.maxsize:
            self.header_table.maxsize = value
            self.table_size_changes.append(value)

    def add(self, to_add: tuple[bytes, bytes], sensitive: bool, huffman: bool = False) -> bytes:
        # Huffman coding is slow in Python, and would make a head's length depend on the characters of a secret.
        return super().add(to_add, sensitive, huffman=False)


class Connection(h2.connection.H2Connection):
    # h2 would remember 65,536 for each connection.
    MAX_CLOSED_STREAMS = 10 * MOST_STREAMS

    def __init__(self, *, client: bool) -> None:
        # Outgoing headers were checked on their way in. A late refusal would leave the HPACK tables out of step.
        super().__init__(h2.config.H2Configuration(client, validate_outbound_headers=False))
        self.encoder, self.decoder = _Encoder(), _Decoder(LONGEST_HEAD)
        bounds = {SettingCodes.MAX_CONCURRENT_STREAMS: MOST_STREAMS, SettingCodes.MAX_HEADER_LIST_SIZE: LONGEST_HEAD}
        self.local_settings = Settings(client, bounds | {SettingCodes.ENABLE_PUSH: 0})

    def begin(self, stream_window: int, connection_window: int) -> None:
        self.initiate_connection()
        self.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: stream_window})
        self.increment_flow_control_window(connection_window - _FIRST_WINDOW)

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[h2.events.Event]]:
        # h2 would refuse every later frame, but the streams that a GOAWAY accepts must be left to finish.
        event = h2.events.ConnectionTerminated()
        event.last_stream_id = frame.last_stream_id
        return [], [event]
