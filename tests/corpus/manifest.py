"""The third-party models in ../shared/corpus."""

import json

from tests.support.paths import SHARED

CORPUS = SHARED / "corpus"


def entries(kind):
    """The "source" or "compiled" models. Without the corpus there are none, and their tests skip."""
    manifest = CORPUS / "manifest.json"
    return json.loads(manifest.read_text("utf-8"))[kind] if manifest.exists() else []
