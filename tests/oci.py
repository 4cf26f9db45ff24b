"""Tars and OCI archives, made in memory."""

import gzip
import hashlib
import io
import json
import os
import platform
import tarfile

MACHINE = os.environ.get("CLOCHE_ARCH", platform.machine())
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[MACHINE]
MEDIA = "application/vnd.oci.image"


def entry(name, content=b"", *, symlink=None, hardlink=None, **attributes):
    """A name that ends in a slash is a directory. The attributes are those of a TarInfo."""
    info = tarfile.TarInfo(name)
    info.size = len(content)
    if name.endswith("/"):
        info.type, info.mode = tarfile.DIRTYPE, 0o755
    if symlink or hardlink:
        info.type = tarfile.SYMTYPE if symlink else tarfile.LNKTYPE
        info.linkname = symlink or hardlink
    for key, value in attributes.items():
        setattr(info, key, value)
    return info, content


def tar(*entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as writer:
        for info, content in entries:
            writer.addfile(info, io.BytesIO(content))
    return output.getvalue()


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Layout:
    """The methods that add something return its descriptor."""

    def __init__(self):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def add_blob(self, kind, content):
        self.files[f"blobs/{digest(content).replace(':', '/')}"] = content
        return {"mediaType": f"{MEDIA}.{kind}", "digest": digest(content), "size": len(content)}

    def add_json(self, kind, **members):
        return self.add_blob(f"{kind}.v1+json", json.dumps(members).encode())

    def add_image(self, *layers, architecture=ARCHITECTURE, **settings):
        system = {"os": "linux", "architecture": architecture}
        root = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        config = self.add_json("config", **system, config=settings, rootfs=root)
        blobs = [self.add_blob("layer.v1.tar+gzip", gzip.compress(each, 1)) for each in layers]
        manifest = self.add_json("manifest", schemaVersion=2, config=config, layers=blobs)
        return {**manifest, "platform": system}

    def add_index(self, *manifests):
        return self.add_json("index", schemaVersion=2, manifests=manifests)

    def archive(self, *manifests):
        index = json.dumps({"schemaVersion": 2, "manifests": manifests}).encode()
        return tar(*(entry(*file) for file in {**self.files, "index.json": index}.items()))


def image(*layers, **settings):
    """An OCI archive of one image. The settings have OCI's names: Env, User, WorkingDir."""
    layout = Layout()
    return layout.archive(layout.add_image(*layers, **settings))
