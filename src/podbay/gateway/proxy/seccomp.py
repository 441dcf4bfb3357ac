"""The system calls that the gateway process keeps: enough for files that it can see, memory and IP sockets.

It shares the host's network namespace, so without this a subverted gateway could reach the host's abstract Unix
sockets, and all of the kernel's interface. Numbers are those of x86-64, the only kind of machine that servers run on.
"""

from __future__ import annotations

import ctypes
import errno
import socket
import struct
from typing import NamedTuple

from podbay import linux

_FREE = """
    read=0 write=1 open=2 close=3 stat=4 fstat=5 lstat=6 lseek=8 pread64=17 readv=19 writev=20 dup=32 dup2=33 fcntl=72
    getcwd=79 unlink=87 readlink=89 getdents64=217 openat=257 newfstatat=262 unlinkat=263 dup3=292 pipe2=293 statx=332
    mmap=9 mprotect=10 munmap=11 brk=12 mremap=25 madvise=28 futex=202 set_robust_list=273 rseq=334 getrandom=318
    rt_sigaction=13 rt_sigprocmask=14 rt_sigreturn=15 sigaltstack=131 restart_syscall=219 tgkill=234
    poll=7 epoll_wait=232 epoll_ctl=233 ppoll=271 epoll_pwait=281 eventfd2=290 epoll_create1=291 sched_yield=24
    connect=42 sendto=44 recvfrom=45 sendmsg=46 recvmsg=47 shutdown=48 bind=49 getsockname=51 getpeername=52
    setsockopt=54 getsockopt=55 accept4=288 recvmmsg=299 sendmmsg=307
    uname=63 getpid=39 gettid=186 getuid=102 getgid=104 geteuid=107 getegid=108 exit=60 exit_group=231
    gettimeofday=96 time=201 clock_gettime=228 clock_getres=229 clock_nanosleep=230
"""


class _Argument(NamedTuple):
    """The argument at `position`, under `mask`, must be one of `values`."""

    position: int
    values: tuple[int, ...]
    mask: int = 0xFFFFFFFF


_FIONBIO, _FIONCLEX, _FIOCLEX, _CLONE_THREAD = 0x5421, 0x5450, 0x5451, 0x10000
_IOCTL, _SOCKET, _SOCKETPAIR, _CLONE = 16, 41, 53, 56
_CONDITIONAL = [
    (_IOCTL, [_Argument(1, (_FIONBIO, _FIONCLEX, _FIOCLEX))]),
    (_SOCKET, [_Argument(0, (socket.AF_INET, socket.AF_INET6)), _Argument(2, (0, socket.SOL_TCP, socket.SOL_UDP))]),
    (_SOCKET, [_Argument(0, (socket.AF_NETLINK,)), _Argument(2, (socket.NETLINK_ROUTE,))]),
    # One of a pair of datagram sockets could be pointed elsewhere.
    (_SOCKETPAIR, [_Argument(0, (socket.AF_UNIX,)), _Argument(1, (socket.SOCK_STREAM,), 0xF)]),
    (_CLONE, [_Argument(0, (_CLONE_THREAD,), _CLONE_THREAD)]),
]

_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_X86_64 = 0xC000003E
# Libraries that try a newer call, such as clone3 or io_uring, fall back to an older one on this error alone.
_ALLOW, _REFUSE = 0x7FFF0000, 0x50000 | errno.ENOSYS
_PR_SET_SECCOMP, _FILTER = 22, 2

_Instruction = tuple[int, int, int, int]


def confine() -> None:
    """For this thread and those that it starts. The jail has already set no_new_privs."""
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _X86_64), (_RETURN, 0, 0, _REFUSE)]
    for number, arguments in [(int(each.partition("=")[2]), []) for each in _FREE.split()] + _CONDITIONAL:
        checks = [(_ARGUMENTS + 8 * each.position, each) for each in arguments]
        program += _allow_if([(_NUMBER, _Argument(0, (number,))), *checks])
    program.append((_RETURN, 0, 0, _REFUSE))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    linux.check(linux.libc.prctl(_PR_SET_SECCOMP, _FILTER, header, 0, 0), "the gateway's seccomp filter")


def _allow_if(checks: list[tuple[int, _Argument]]) -> list[_Instruction]:
    """Built from the end, so that each check knows how far to jump. One that fails goes on to the next rule."""
    block = [(_RETURN, 0, 0, _ALLOW)]
    for offset, (_, values, mask) in reversed(checks):
        tests = [(_IF_EQUAL, left, 0 if left else len(block), value) for left, value in enumerate(values)]
        block = [(_LOAD, 0, 0, offset), (_AND, 0, 0, mask), *reversed(tests), *block]
    return block
