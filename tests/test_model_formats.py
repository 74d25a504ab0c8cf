"""transformers, ONNX and torch.export models, and binary models with one output."""

import io
import json
import pickle
import sys
import zipfile

import pytest
import torch
from PIL import Image
from torch import nn

import stn_core as stn
from stn_core.runtime import block_telemetry_imports
from tests.test_checkpoints import UNPICKLED, Tripwire, create_images
from tests.toys import GALLERY, GRAY_IMAGE, Linear

RAW = {"mean": [0], "std": [1]}
BATCH = GRAY_IMAGE + 0.2 * torch.randn(5, 1, 4, 4, generator=torch.Generator().manual_seed(0))


class BinaryModel(nn.Module):
    """The decision boundary is 0.3 from GRAY_IMAGE, whose class is 1."""

    def __init__(self, kind="logit"):
        super().__init__()
        self.kind, self.linear = kind, nn.Linear(16, 1)
        self.offset = torch.tensor(0.5)  # exported as a constant
        self.linear.weight.data, self.linear.bias.data = (
            Linear().direction[None],
            torch.tensor([0.3]),
        )

    def forward(self, x):
        logit = self.linear(x.flatten(1).float() - self.offset + torch.zeros(16, device=x.device))
        return {"logit": logit, "squeezed": logit[:, 0], "probability": logit.sigmoid()}[self.kind]


def build_probability_model():
    return BinaryModel("probability")


def assert_radius_is_margin(model):
    certificate = stn.certify(model, GRAY_IMAGE, sigma=0.25, n=5000, seed=0, device="cpu")
    assert certificate.label == 1 and 0.26 < certificate.radius < 0.3


def assert_attack_finds_margin(model):
    assert stn.attack(model, GRAY_IMAGE, 1, sigma=0).distance == pytest.approx(0.3, rel=0.02)


def export_program(model, path, batch_size=None, shape=(1, 4, 4)):
    dynamic_shapes = None if batch_size else [{0: torch.export.Dim.DYNAMIC}]
    example = (torch.rand(batch_size or 2, *shape),)
    torch.export.save(
        torch.export.export(model.eval(), example, dynamic_shapes=dynamic_shapes), path
    )
    return path


def export_onnx(model, path, example, **options):
    block_telemetry_imports()
    torch.onnx.export(model.eval(), (example,), path, verbose=False, **options)
    return path


@pytest.mark.parametrize("kind", ["logit", "squeezed", "probability"])
def test_binary_module_is_certified_and_attacked(kind):
    assert_radius_is_margin(BinaryModel(kind))
    assert_attack_finds_margin(BinaryModel(kind))


def test_binary_factory_has_two_classes():
    model = stn.load_model(f"{__name__}:build_probability_model", shape=(1, 4, 4), **RAW)
    assert model.card.classes == ("0", "1")
    assert_radius_is_margin(model)


def test_bounded_logit_is_not_read_as_probability():
    head = nn.Linear(16, 1)
    head.weight.data.fill_(0.001), head.bias.data.fill_(0.2)
    model = nn.Sequential(nn.Flatten(), nn.Tanh(), head)
    assert stn.certify(model, GRAY_IMAGE, sigma=0.25, n=50).label == 1


@pytest.fixture(scope="module")
def transformers_directory(tmp_path_factory):
    import transformers

    labels = dict(enumerate(["cat", "dog", "fox"]))
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], id2label=labels
    )
    directory = tmp_path_factory.mktemp("transformers")
    transformers.ResNetForImageClassification(config).save_pretrained(directory)
    processor = transformers.ConvNextImageProcessor(
        size={"shortest_edge": 32},
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    )
    processor.save_pretrained(directory)
    return directory


def test_transformers_model_gets_its_preprocessing_and_names(transformers_directory):
    import transformers

    model = stn.load_model(transformers_directory)
    assert (model.card.classes, model.card.input_shape) == (("cat", "dog", "fox"), (3, 32, 32))
    photo = Image.open(GALLERY / "photos" / "photo-cat.jpg").resize((300, 200))
    processor = transformers.AutoImageProcessor.from_pretrained(transformers_directory)
    expected, x = processor(photo, return_tensors="pt").pixel_values, stn.read_image(photo, model)
    assert ((x - model.mean) / model.std - expected).abs().max() < 0.04
    assert torch.allclose(model(x[None]), model.network(expected).logits, atol=0.01)


def test_transformers_model_loads_by_hub_name():
    model = stn.load_model("microsoft/resnet-50")
    x = stn.read_image(GALLERY / "photos" / "photo-coffee.jpg", model)
    assert model.card.classes[stn.certify(model, x, sigma=0.02, n=10, seed=0).label] == "espresso"


def test_module_that_returns_logits_is_certified_and_attacked(transformers_directory, tmp_path):
    network = stn.load_model(f"transformers:{transformers_directory}").network
    [x, _] = images = create_images(3, 32, 32)
    logits = network(images).logits
    label = int(logits[0].argmax())
    assert stn.certify(network, x, sigma=1e-3, n=50).label == label
    assert stn.attack(network, x, label, sigma=0, epsilon=0.5, steps=2).distance > 0
    exported = stn.load_model(export_program(network, tmp_path / "m.pt2", 1, x.shape), **RAW)
    assert torch.allclose(exported(images), logits, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("owner/name", "transformers", "transformers"), ("m.onnx", "onnxruntime", "onnx")],
)
def test_missing_extra_is_named(name, module, extra, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "m.onnx").touch()
    with pytest.raises(stn.InputError, match=rf'{module}.*pip install ".\[{extra}\]"'):
        stn.load_model(name)


@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_exported_program_is_certified_and_attacked(batch_size, tmp_path):
    model = stn.load_model(export_program(BinaryModel(), tmp_path / "m.pt2", batch_size), **RAW)
    assert model.card.input_shape == (1, 4, 4)
    assert torch.allclose(model(BATCH).diff(), BinaryModel()(BATCH), atol=1e-6)
    assert_radius_is_margin(model)
    assert_attack_finds_margin(model)
    copy = pickle.loads(pickle.dumps(model))  # as for a Dask worker
    assert torch.equal(copy(BATCH), model(BATCH))
    assert model.to("meta")(BATCH.to("meta")).shape == (5, 2)


def rewrite_archive(path, edit):
    with zipfile.ZipFile(path) as archive:
        entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    edit(entries)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(f"m/{name}", content)


@pytest.mark.parametrize("location", ["sample inputs", "weight", "legacy weights", "expression"])
def test_exported_program_runs_no_pickle(location, tmp_path):
    path, file = export_program(BinaryModel(), tmp_path / "m.pt2"), io.BytesIO()
    torch.save((Tripwire(),), file)
    config_name = "data/weights/model_weights_config.json"

    def insert_pickle(entries):
        if location == "sample inputs":
            entries["data/sample_inputs/model.pt"] = file.getvalue()
        elif location == "weight":
            config = json.loads(entries[config_name])
            config["config"]["linear.weight"]["use_pickle"] = True
            entries |= {config_name: json.dumps(config), "data/weights/weight_0": file.getvalue()}
        elif location == "legacy weights":
            entries["data/weights/model.pt"] = file.getvalue()
            del entries[config_name]
        else:
            entries["models/model.json"] = entries["models/model.json"].replace(
                b"Symbol(", b"print("
            )

    rewrite_archive(path, insert_pickle)
    if location == "sample inputs":
        assert stn.load_model(path, **RAW)(BATCH).shape == (5, 2)
    else:
        with pytest.raises(stn.InputError, match=r"never loaded|unsupported expr_str"):
            stn.load_model(path, **RAW)
    assert not UNPICKLED


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_onnx_model_is_certified_and_attacked_without_gradients(tmp_path):
    dynamic_shapes = [{0: torch.export.Dim.DYNAMIC}]
    path = export_onnx(BinaryModel(), tmp_path / "m.onnx", BATCH, dynamic_shapes=dynamic_shapes)
    model = stn.load_model(path, **RAW)
    assert (model.card.input_shape, model.has_gradients) == ((1, 4, 4), False)
    assert_radius_is_margin(model)
    assert torch.equal(pickle.loads(pickle.dumps(model))(BATCH), model(BATCH))
    with pytest.raises(stn.InputError, match="spsa"):
        stn.attack(model, GRAY_IMAGE, 1, sigma=0, epsilon=0.5)
    assert stn.attack(model, GRAY_IMAGE, 1, sigma=0, epsilon=0.5, method="spsa", seed=0).success


def test_onnx_model_with_channels_last_fixed_batch_and_external_data(tmp_path):
    import onnx
    from onnx import helper, numpy_helper

    def save_linear_model(weight):
        graph = helper.make_graph(
            [
                helper.make_node("Flatten", ["x"], ["f"]),
                helper.make_node("MatMul", ["f", "w"], ["y"]),
            ],
            "linear",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 8, 10, 3])],
            [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 2])],
            [numpy_helper.from_array(weight.numpy(), "w")],
        )
        proto = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True)
        return stn.load_model(tmp_path / "m.onnx", **RAW)

    weight, images = create_images(240).T.contiguous(), create_images(3, 8, 10)
    model = save_linear_model(weight)
    assert model.card.input_shape == (3, 8, 10)
    assert torch.allclose(model(images), images.permute(0, 2, 3, 1).flatten(1) @ weight)
    assert save_linear_model(-weight).card.sha256 != model.card.sha256


@pytest.mark.parametrize("name", ["m.onnx", "m.pt2", "m.pth"])
def test_invalid_model_file_raises_input_error(name, tmp_path):
    (tmp_path / name).write_text("not a model")
    with pytest.raises(stn.InputError, match=r"not a usable|as --weights"):
        stn.load_model(tmp_path / name, **RAW)
