"""A program that makes another process call `userfaultfd`, which only the owner of an address space can do.

It is a program and not a function so that a server which is killed cannot leave the VMM with borrowed registers.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys

_PEEKTEXT, _SINGLESTEP, _GETREGS, _SETREGS, _DETACH, _SEIZE, _INTERRUPT = 1, 9, 12, 13, 17, 0x4206, 0x4207
_RAX, _RDI, _ORIG_RAX, _RIP = 10, 14, 15, 16
_SYSCALL_INSTRUCTION, _SYS_USERFAULTFD = 0x050F, 323
_USER_MODE_ONLY = 1
_WALL = 0x40000000


def inject(pid: int) -> bool:
    libc = ctypes.CDLL(None)
    libc.ptrace.restype = ctypes.c_long
    libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
    saved, borrowed = (ctypes.c_ulong * 27)(), (ctypes.c_ulong * 27)()
    if libc.ptrace(_SEIZE, pid, None, None) or libc.ptrace(_INTERRUPT, pid, None, None):
        return False
    status = os.waitpid(pid, _WALL)[1]
    pending = 0 if status >> 16 else os.WSTOPSIG(status)
    try:
        # An idle main thread is in `ppoll`, just after an instruction that can be run again.
        if pending or libc.ptrace(_GETREGS, pid, None, saved):
            return False
        if libc.ptrace(_PEEKTEXT, pid, saved[_RIP] - 2, None) & 0xFFFF != _SYSCALL_INSTRUCTION:
            return False
        ctypes.memmove(borrowed, saved, ctypes.sizeof(saved))
        borrowed[_RAX], borrowed[_RDI] = _SYS_USERFAULTFD, os.O_CLOEXEC | _USER_MODE_ONLY
        borrowed[_ORIG_RAX], borrowed[_RIP] = 2**64 - 1, saved[_RIP] - 2
        libc.ptrace(_SETREGS, pid, None, borrowed)
        libc.ptrace(_SINGLESTEP, pid, None, None)
        if (stopped_by := os.WSTOPSIG(os.waitpid(pid, _WALL)[1])) != signal.SIGTRAP:
            pending = stopped_by
        libc.ptrace(_SETREGS, pid, None, saved)
        return not pending
    finally:
        libc.ptrace(_DETACH, pid, None, pending)


if __name__ == "__main__":
    sys.exit(not any(inject(int(sys.argv[1])) for _ in range(20)))
