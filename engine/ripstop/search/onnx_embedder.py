"""Embeds on this machine, with a sentence model in ONNX format from a folder or the Hugging Face Hub."""

import hashlib
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from ripstop.base.lazy import require
from ripstop.errors import UsageError
from ripstop.models.failures import ModelError
from ripstop.redaction import redact
from ripstop.search.embedder import DEFAULT_EMBEDDING, Embedder

_DEFAULT_REPOSITORY = f"Xenova/{DEFAULT_EMBEDDING}"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # fixed, because stored vectors depend on it
DEFAULT_NAMES = {
    f"{scheme}{owner}{DEFAULT_EMBEDDING}".lower() for scheme in ("", "onnx/") for owner in ("", "Xenova/")
} | {f"sentence-transformers/{DEFAULT_EMBEDDING}".lower()}

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MAX_TOKENS = 256
_THREADS = min(os.cpu_count() or 1, 8)


class _Files(NamedTuple):
    weights: Path
    tokenizer: Path
    pooling: Path | None


class _Model(NamedTuple):
    session: Any
    tokenizer: Any
    by_first_token: bool  # otherwise a text's vector is the mean of its tokens'


class OnnxEmbedder(Embedder):
    """The default model, `onnx/FOLDER` or `onnx/OWNER/REPOSITORY`."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._is_default = name == DEFAULT_EMBEDDING
        self._source = _DEFAULT_REPOSITORY if self._is_default else name[len("onnx/") :]
        self._loading = threading.Lock()

    @cached_property
    def id(self) -> str:
        if self._is_default:
            return DEFAULT_EMBEDDING
        # By content: a folder may be moved, and its files replaced.
        digest = hashlib.sha256()
        for path in filter(None, self._files):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return f"onnx/{digest.hexdigest()[:16]}"

    def _vectors(self, texts: list[str]) -> list[Any]:
        with self._loading:
            model = self._model
        # One at a time: an int8 model scales by the whole batch, so a vector would depend on the texts beside it.
        try:
            if len(texts) == 1:
                return [_vector(model, texts[0])]
            with ThreadPoolExecutor(_THREADS) as threads:
                return list(threads.map(partial(_vector, model), texts))
        except Exception as error:  # onnxruntime's errors have no common base
            raise UsageError(f"{self.name} does not work as a sentence embedding model: {error!s:.300}") from None

    @cached_property
    def _model(self) -> _Model:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime, tokenizers = require("onnxruntime", "embeddings"), require("tokenizers", "embeddings")
        files = self._files
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # on a busy machine, threads that share one short text wait for each other
        try:
            session = runtime.InferenceSession(str(files.weights), options, providers=["CPUExecutionProvider"])
            tokenizer = tokenizers.Tokenizer.from_file(str(files.tokenizer))
            pooling = json.loads(files.pooling.read_bytes()) if files.pooling else {}
        except Exception as error:
            raise UsageError(
                f"The embedding model in {files.tokenizer.parent} cannot be loaded. Fetch it again. {error!s:.300}"
            ) from None
        tokenizer.no_padding()
        tokenizer.enable_truncation(_MAX_TOKENS)
        return _Model(session, tokenizer, bool(pooling.get("pooling_mode_cls_token")))

    @cached_property
    def _files(self) -> _Files:
        folder = Path(self._source).expanduser()
        if self._is_default or (re.fullmatch(r"\w[\w.-]*/[\w.-]+", self._source) and not folder.is_dir()):
            return self._from_hub()
        if files := _in_folder(folder):
            return files
        raise UsageError(
            f"The embedding model {self.name} needs a folder {folder.absolute()} with tokenizer.json and model.onnx. "
            "Write onnx/FOLDER, onnx//ABSOLUTE/FOLDER, or onnx/OWNER/REPOSITORY for the Hugging Face Hub."
        )

    def _from_hub(self) -> _Files:
        """The network is asked only for a model that is not yet in the Hub's cache."""
        hub = require("huggingface_hub", "embeddings")
        revision = _DEFAULT_REVISION if self._is_default else None

        def fetch(name: str, **options: Any) -> Path:
            return Path(hub.hf_hub_download(self._source, name, revision=revision, **options))

        with suppress(OSError, ValueError):
            if files := _in_folder(fetch("tokenizer.json", local_files_only=True).parent):
                return files
        try:
            folder = fetch("tokenizer.json").parent
            if not self._is_default:
                with suppress(hub.errors.RemoteEntryNotFoundError):
                    fetch("1_Pooling/config.json")
            for name in _WEIGHTS:  # last, so that a model with weights is whole
                with suppress(hub.errors.RemoteEntryNotFoundError):
                    fetch(name)
                    break
        except (hub.errors.RepositoryNotFoundError, hub.errors.RemoteEntryNotFoundError):
            raise UsageError(
                f"{self._source} is neither a folder nor a model with a tokenizer.json on the Hugging Face Hub. "
                "Check the name. A private model needs HF_TOKEN."
            ) from None
        except Exception as error:  # the client lets its transport's errors through
            raise ModelError(
                f"The embedding model {self.name} is not on this machine, and downloading {self._source} from the "
                "Hugging Face Hub failed. Connect once, or set RIPSTOP_EMBEDDING_MODEL to onnx/FOLDER with a copy of "
                f"it, or to a provider's model. The cause: {' '.join(redact(str(error)).split()):.300}",
                transient=not hub.constants.HF_HUB_OFFLINE,
                unbilled=True,
            ) from None
        if files := _in_folder(folder):
            return files
        raise UsageError(f"{self._source} has no ONNX weights. Choose a model with one of {', '.join(_WEIGHTS)}.")


def _in_folder(folder: Path) -> _Files | None:
    weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    tokenizer, pooling = folder / "tokenizer.json", folder / "1_Pooling/config.json"
    if weights is None or not tokenizer.is_file():
        return None
    return _Files(weights, tokenizer, pooling if pooling.is_file() else None)


def _vector(model: _Model, text: str) -> Any:
    import numpy as np

    tokens = model.tokenizer.encode(text)
    known = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
    inputs = {each.name: np.array([known[each.name]], dtype=np.int64) for each in model.session.get_inputs()}
    pooled = [each.name for each in model.session.get_outputs() if each.name == "sentence_embedding"]
    output = model.session.run(pooled or None, inputs)[0][0]
    if output.ndim == 1:
        return output
    return output[0].copy() if model.by_first_token else output.mean(axis=0)
