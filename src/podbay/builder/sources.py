"""What a stage can start from: a template, a snapshot, or an image in a registry or an upload."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from functools import partial

from pydantic import BaseModel, Field, RootModel

from podbay.builder import oci, uploads
from podbay.builder.jobs import Job
from podbay.builder.registry import Registry
from podbay.builder.stages import Input, Stage
from podbay.builder.workshop import Place, Workshop
from podbay.dockerfile.context import Entry
from podbay.errors import InvalidRequest
from podbay.machine import disk
from podbay.machine.threads import in_thread
from podbay.snapshots.formats import About
from podbay.store.records import SnapshotRecord
from podbay.templates import names
from podbay.templates.images import MOST_LAYERS, Stretch
from podbay.wire import Json

_TAG_ANNOTATIONS = ("org.opencontainers.image.ref.name", "io.containerd.image.name")


class _Saved(BaseModel):
    """An entry in the `manifest.json` of `docker save`."""

    Config: str
    RepoTags: list[str] | None = None
    Layers: list[str] = Field([], max_length=MOST_LAYERS)


def _snapshot(job: Job, reference: str) -> SnapshotRecord | None:
    library, reference = job.fleet.snapshots, reference.removesuffix(":latest")
    known = not job.fleet.catalog.knows(reference, job.tenant) and library.ledger.find(job.tenant, reference)
    return library.get(job.tenant, reference) if known else None


async def named(job: Job, reference: str) -> Stage:
    """As `FROM` has it: what is here comes before what is in a registry."""
    if reference == "scratch":
        return Stage(job)
    if job.fleet.catalog.knows(reference, job.tenant) or _snapshot(job, reference):
        return await local(job, reference)
    return await pulled(job, reference, strict=True)


async def local(job: Job, reference: str) -> Stage:
    if snapshot := _snapshot(job, reference):
        return await _salvaged(job, snapshot)
    catalog = job.fleet.catalog
    if not catalog.describe(reference, job.tenant).digest:
        job.log.say(f"  preparing the {reference} template. This happens once, and takes a minute or two")
    return Stage.of_image(job, await catalog.locate(reference, job.tenant), names.parse(reference).name)


async def _salvaged(job: Job, snapshot: SnapshotRecord) -> Stage:
    """Its files and variables, without its processes."""
    host, about = job.fleet.host, About.model_validate(snapshot.about)
    stage = Stage.of_image(job, host.catalog.image(about.template_digest), about.template.partition(":")[0])
    stage.configure(env=stage.config.env | about.env)

    async def lay(workshop: Workshop) -> Json:
        async with host.scratch() as folder:
            await host.snapshots.unpack_disk(snapshot, path := folder / "disk")
            with path.open("rb") as file:
                extents = [*disk.extents(file.fileno())]
            place = workshop.reserve(path.stat().st_size, sparse=True)
            for start, end in extents:
                await in_thread(Stretch(path, start, end - start).copy_to, workshop.inputs, place[0] + start)
        return {"disk": place, "extents": extents}

    with host.snapshots.borrow(snapshot):
        await stage.step("salvage", Input(snapshot.manifest["disk"], lay), reusable=True)
    return stage


async def pulled(job: Job, reference: str, *, strict: bool = False) -> Stage:
    """If `strict`, an image that expects to run instructions of its own is refused."""
    registry = Registry(job, oci.parse_name(reference))
    image = await registry.image()
    if strict and image.has_triggers:
        raise InvalidRequest("the image has ONBUILD instructions, which are not supported")
    return await _unpacked(job, image, registry.lay)


async def _unpacked(job: Job, image: oci.Image, lay: Callable[[oci.Descriptor, Workshop], Awaitable[Place]]) -> Stage:
    async def lay_one(layer: oci.Descriptor, workshop: Workshop) -> Json:
        return {"archive": await lay(layer, workshop)}

    stage = Stage(job, image.config)
    for layer in image.layers:
        await stage.step("unpack", Input(layer.digest, partial(lay_one, layer)), reusable=True)
    return stage


async def uploaded(job: Job, name: str, tag: str | None) -> Stage:
    """An OCI layout or a file from `docker save`. `tag` chooses, if it holds several images."""
    upload, blobs = await uploads.load(job, name), dict[str, Entry]()

    def find(path: str, digest: str | None = None) -> oci.Descriptor:
        if not (entry := upload.context.find(path)) or entry.kind != "file":
            raise InvalidRequest(f"the image lacks {path[:200]}")
        blobs[found := f"sha256:{entry.content}"] = entry
        if digest not in (None, found):
            raise InvalidRequest(f"{path} does not match its digest")
        return oci.Descriptor(digest=found, size=entry.size)

    def by_digest(digest: str) -> oci.Descriptor:
        return find(f"blobs/{digest.replace(':', '/')}", digest)

    def read(descriptor: oci.Descriptor) -> bytes:
        with upload.archive.open("rb") as file:
            return os.pread(file.fileno(), min(descriptor.size, oci.LARGEST_DOCUMENT), blobs[descriptor.digest].offset)

    async def read_blob(digest: str) -> bytes:
        return read(by_digest(digest))

    if upload.context.find("manifest.json"):
        offers = oci.decode(RootModel[list[_Saved]], read(find("manifest.json")), "manifest.json").root
        saved = offers[_choose([each.RepoTags or [] for each in offers], tag)[0]]
        image = oci.describe(read(find(saved.Config)), [find(path) for path in saved.Layers])
    elif upload.context.find("index.json"):
        listed = oci.decode(oci.Manifest, read(find("index.json")), "index.json").manifests or []
        tags = [[(each.annotations or {}).get(key, "") for key in _TAG_ANNOTATIONS] for each in listed]
        image = await oci.resolve(oci.Manifest(manifests=[listed[n] for n in _choose(tags, tag)]), read_blob, read_blob)
        image.layers = [by_digest(layer.digest) for layer in image.layers]
    else:
        raise InvalidRequest("it has no index.json or manifest.json, so it is not an OCI layout or from `docker save`")
    return await _unpacked(job, image, lambda layer, workshop: workshop.lay(upload.stretch(blobs[layer.digest])))


def _choose(tags: list[list[str]], wanted: str | None) -> list[int]:
    """The positions of the images that have the tag. With none, all have to be forms of one image."""
    fitting = [n for n, own in enumerate(tags) if not wanted or any(f":{each}".endswith(f":{wanted}") for each in own)]
    if not fitting or (not wanted and len({tuple(own) for own in tags}) > 1):
        offered = ", ".join(sorted({each[:200] for own in tags for each in own if each})[:20])
        raise InvalidRequest(f"name one of the images in it: {offered}" if offered else "it has no such image")
    return fitting
