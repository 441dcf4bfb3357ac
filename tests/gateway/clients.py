"""Clients that a guest can run with nothing installed."""

# Sends each message only after the last one's answer, so it stalls if anything on the way holds bytes back.
GRPC = """
const call = (path, messages, extra) => new Promise(done => {
    const session = require('http2').connect('https://grpc.example.com')
    const headers = {':method': 'POST', ':path': path, 'content-type': 'application/grpc', te: 'trailers', ...extra}
    const stream = session.request(headers)
    const next = () => {
        if (!messages.length) return stream.end()
        const text = Buffer.from(messages.shift())
        stream.write(Buffer.concat([Buffer.from([0, 0, 0, 0, text.length]), text]))
    }
    const ending = kind => fields => 'grpc-status' in fields
        && console.log([kind, fields['grpc-status'], fields['grpc-message'], fields['x-seen']].filter(x => x).join(' '))
    let pending = Buffer.alloc(0)
    stream.on('response', ending('headers')).on('trailers', ending('trailers'))
    stream.on('data', data => {
        pending = Buffer.concat([pending, data])
        if (pending.length < 5 || pending.length < 5 + pending[4]) return
        console.log(pending.subarray(5).toString())
        pending = Buffer.alloc(0)
        next()
    })
    stream.on('end', () => { session.destroy(); done() })
    next()
})
"""

WEBSOCKET = r"""
def converse(messages, header=""):
    stream = tls("ws.example.com").makefile("rwb")
    stream.write(
        "GET / HTTP/1.1\r\nHost: ws.example.com\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n{header}\r\n".encode()
    )
    stream.flush()
    assert b" 101 " in b"".join(iter(stream.readline, b"\r\n"))
    for message in messages:
        stream.write(bytes([0x81, 0x80 | len(message), 0, 0, 0, 0]) + message.encode())
        stream.flush()
        first, text = 0, b""
        while not first & 0x80:
            first, length = stream.read(2)
            text += stream.read(length)
        print(text.decode())
"""
