"""What a snapshot's record says. Each part carries a version, and comes from outside when a sandbox is imported."""

from __future__ import annotations

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from podbay.errors import FailedPrecondition
from podbay.machine.driver import Shape
from podbay.snapshots.tables import Table

Number = Annotated[int, Field(ge=0, lt=2**32)]
Name = Annotated[str, Field(pattern=r"^[a-z0-9_-]{0,64}$")]


class Manifest(NamedTuple):
    memory: Table
    disk: Table
    state: bytes

    def as_json(self) -> dict[str, Any]:
        tables = {
            name: {str(number): id_.hex() for number, id_ in getattr(self, name).items()} for name in ("memory", "disk")
        }
        return {"format": 1, "state": self.state.hex(), **tables}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        if data["format"] != 1:
            raise FailedPrecondition("a snapshot was written by a later release of Podbay")
        memory, disk = (
            {int(number): bytes.fromhex(id_) for number, id_ in data[name].items()} for name in ("memory", "disk")
        )
        return cls(memory, disk, bytes.fromhex(data["state"]))


class Running(BaseModel):
    """A command that was running, and how many messages of its stream the host had stored."""

    id: Annotated[str, Field(pattern=r"^proc_[0-9a-f]{24}$")]
    stream: Annotated[int, Field(gt=0, lt=2**31)]
    stored: Annotated[int, Field(ge=0, lt=2**53)]
    command: list[str] | str
    user: str
    cwd: str | None
    tag: str | None
    stdin: bool
    pty: bool
    pid: Number | None
    created_at: Annotated[float, Field(allow_inf_nan=False)]


class About(BaseModel):
    """The machine that a snapshot was taken of."""

    format: Literal[1] = 1
    template: Annotated[str, Field(max_length=384)]
    template_digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
    vcpu: Annotated[int, Field(ge=1, le=32)]
    memory_mib: Annotated[int, Field(ge=256, le=65536)]
    disk_mib: Annotated[int, Field(ge=64, le=1024 * 1024)]
    env: dict[str, str]
    base: Name
    """The saved machine whose memory file the memory's table is a difference from."""
    runtime: Name
    kit: Annotated[str, Field(pattern=r"^[a-z0-9_+-]{0,64}$")]
    hardware: Name
    """A fingerprint of the virtual hardware, and under KVM of the processor."""
    counter_khz: Number
    roots: Name
    """A fingerprint of the certificates that the guest trusts."""
    hold: tuple[Annotated[int, Field(gt=0, lt=2**31)], Number]
    commands: Annotated[list[Running], Field(max_length=1024)]

    @property
    def shape(self) -> Shape:
        return Shape(self.vcpu, self.memory_mib, self.disk_mib)
