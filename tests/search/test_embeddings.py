import json
import shutil
import sys

import numpy as np
import pytest

from ripstop.errors import UsageError
from ripstop.models.failures import ModelError
from ripstop.search.embedder import DEFAULT_EMBEDDING
from ripstop.search.embeddings import embedder
from ripstop.search.onnx_embedder import OnnxEmbedder
from ripstop.testing import ScriptedModel
from ripstop.testing.loopback import LoopbackServer, Response
from ripstop.tools import ToolIndex


@pytest.fixture(scope="module")
def real():
    model = embedder(DEFAULT_EMBEDDING)
    try:
        model.embed(["ready"])
    except ModelError as error:
        pytest.skip(str(error))
    return model


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    """Makes a gateway `mine` that answers with the function given."""
    servers = []

    def start(answer):
        servers.append(LoopbackServer(answer))
        entry = {"base-url": f"{servers[0].url}/v1", "api-key-env": "MY_KEY", "default-model": "small"}
        (tmp_path / "providers.json").write_text(json.dumps({"mine": entry}))
        monkeypatch.setenv("RIPSTOP_PROVIDERS", str(tmp_path / "providers.json"))
        monkeypatch.setenv("MY_KEY", "hush-hush-1234")
        return embedder("mine")

    yield start
    servers[0].stop()


def test_a_name_or_the_setting_chooses_the_model(monkeypatch):
    monkeypatch.delenv("RIPSTOP_EMBEDDING_MODEL", raising=False)
    assert embedder() is embedder(" sentence-transformers/all-minilm-l6-v2 ")
    assert embedder().id == DEFAULT_EMBEDDING
    monkeypatch.setenv("RIPSTOP_EMBEDDING_MODEL", "scripted")
    assert embedder().id == "scripted"


def test_a_vector_does_not_depend_on_the_texts_beside_it(real):
    vectors = real.embed(["money back", "long " * 9000, "", "\ud800\0"])
    assert vectors.shape == (4, 384) and vectors.dtype == np.float32
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert np.array_equal(vectors[0], real.embed(["money back"])[0])


def test_the_default_model_matches_by_meaning(real):
    index = ToolIndex({"refund": "Returns a payment.", "weather": "Gives the forecast."}, embedding=real.name)
    first, second = index.ranked("will it rain tomorrow")
    assert (first.name, first.related, second.related) == ("weather", True, False)
    assert not any(match.related for match in index.ranked("play chess"))


def test_a_folder_is_known_by_its_content(real, tmp_path):
    shutil.copy(real._files.weights, tmp_path / "model.onnx")
    shutil.copy(real._files.tokenizer, tmp_path)
    copy = OnnxEmbedder(f"onnx/{tmp_path}")
    assert np.array_equal(copy.embed(["tea"]), real.embed(["tea"]))
    before = copy.id
    (tmp_path / "model.onnx").write_text("cut short")
    changed = OnnxEmbedder(f"onnx/{tmp_path}")
    assert changed.id != before
    with pytest.raises(UsageError, match="cannot be loaded"):
        changed.embed(["tea"])


def test_a_model_that_cannot_be_had_says_what_to_do(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match=r"tokenizer\.json and model\.onnx"):
        embedder(f"onnx/{tmp_path}").embed(["tea"])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match=r"not on this machine.*RIPSTOP_EMBEDDING_MODEL"):
        OnnxEmbedder(DEFAULT_EMBEDDING).embed(["tea"])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r"ripstop\[embeddings\]"):
        OnnxEmbedder(DEFAULT_EMBEDDING).embed(["tea"])


def test_the_scripted_server_embeds():
    with ScriptedModel([]):
        assert np.allclose(embedder("openai/any").embed(["tea", "jam"]), embedder("scripted").embed(["tea", "jam"]))


def test_a_gateway_gets_its_key_and_batches_in_any_order(gateway):
    seen = []

    def answer(request):
        seen.append((request.path, request.headers["authorization"], request.body["model"]))
        rows = [{"index": at, "embedding": [float(text), 1.0]} for at, text in enumerate(request.body["input"])]
        return Response({"data": rows[::-1], "model": "small"})

    model = gateway(answer)
    vectors = model.embed([str(n) for n in range(100)])
    assert np.allclose(vectors[:, 0] / vectors[:, 1], range(100)) and model.id == "mine/small"
    assert seen == [("/v1/embeddings", "Bearer hush-hush-1234", "small")] * 2


@pytest.mark.parametrize(
    ("response", "transient"),
    [
        (Response({"error": {"message": "Bad key hush-hush-1234"}}, 401), False),
        (Response({"error": {"message": "Slow down"}}, 429, {"retry-after-ms": "1"}), True),
        (Response({"data": [{"index": 0, "embedding": [1.0]}]}), True),
        (Response({"data": [{"index": 0, "embedding": [1.0]}, {"index": 1, "embedding": [1.0, 2.0]}]}), False),
    ],
)
def test_a_failure_says_whether_to_retry_and_keeps_the_key_out(gateway, response, transient):
    with pytest.raises(ModelError) as failure:
        gateway(lambda request: response).embed(["tea", "jam"])
    assert failure.value.details["transient"] is transient and "hush" not in str(failure.value)
