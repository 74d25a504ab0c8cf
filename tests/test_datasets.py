"""Data directories, torch Datasets and DataLoaders."""

import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data as torch_data
from torchvision import datasets, models, transforms

import stn_core as stn
from stn_core.data.class_names import match_class_names
from stn_core.data.datasets import as_dataset
from stn_core.data.images import to_input_tensor
from stn_core.models.card import read_card
from tests.toys import GALLERY

CARD = read_card("cifar10-stn")
CAT = GALLERY / "cifar10" / "00-cat.png"
IMAGES = torch.rand(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))
TENSORS = torch_data.TensorDataset(IMAGES, torch.arange(6))


class StreamedImages(torch_data.IterableDataset):
    def __iter__(self):
        return iter(TENSORS)


class CountingDataset(torch_data.Dataset):
    read_count = 0

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        self.read_count += 1
        return IMAGES[0], index % 10


def create_directory(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CAT, root / path)
    return root


@pytest.mark.parametrize("card", [None, CARD], ids=["no card", "card"])
@pytest.mark.parametrize(
    "data",
    [
        TENSORS,
        list(TENSORS),
        [{"image": x.permute(1, 2, 0).numpy(), "label": int(y)} for x, y in TENSORS],
        torch_data.DataLoader(TENSORS, 4, shuffle=True, drop_last=True),
        StreamedImages(),
        torch_data.DataLoader(StreamedImages(), 4),
    ],
)
def test_torch_data_keeps_order_and_float_values(data, card):
    dataset = as_dataset(data, card)
    assert np.asarray(dataset.labels).tolist() == list(range(6))
    assert torch.equal(torch.stack([to_input_tensor(dataset.pixels(i)) for i in range(6)]), IMAGES)


def test_data_loader_applies_its_sampler_and_collate_function():
    def collate_halved(items):
        images, labels = torch_data.default_collate(items)
        return images / 2, labels

    sampler = torch_data.SubsetRandomSampler([5, 2])
    dataset = as_dataset(
        torch_data.DataLoader(TENSORS, 4, sampler=sampler, collate_fn=collate_halved)
    )
    assert np.asarray(dataset.labels).tolist() == [2, 5]
    assert np.array_equal(dataset.pixels(1), IMAGES[5] / 2)


def test_torch_dataset_is_read_lazily():
    source = CountingDataset()
    dataset = as_dataset(source, CARD)
    assert (len(dataset), dataset.labels[123], dataset.pixels(123).shape) == (10**6, 3, (3, 32, 32))
    assert source.read_count == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([((IMAGES[0] - 0.5) / 0.25, 0)], "normalization"),
        ([(IMAGES[0], 10)], "from 0 to 9, got 10"),
        ([(IMAGES[0], "cat")], "class index"),
        ([(IMAGES[0], torch.eye(10)[0])], "class index"),
        ([IMAGES[0]], r"\(image, label\)"),
        ([], "empty"),
        (5, "got int"),
    ],
)
def test_invalid_torch_data_raises_input_error(data, message):
    with pytest.raises(stn.InputError, match=message):
        as_dataset(data, CARD).pixels(0)


def test_image_folder_matches_directory(tmp_path):
    create_directory(tmp_path, "cat/1.png", "ship/1.png")
    expected = as_dataset(tmp_path, CARD)
    for transform in (None, transforms.ToTensor()):
        dataset = as_dataset(datasets.ImageFolder(tmp_path, transform), CARD)
        assert np.asarray(dataset.labels).tolist() == expected.labels.tolist() == [3, 8]
        assert dataset.hash_image(0) == expected.hash_image(0)


def test_image_hash_depends_on_content_and_preprocessing(tmp_path):
    create_directory(tmp_path, "cat/1.png", "cat/2.png")
    Image.open(CAT).rotate(90).save(tmp_path / "cat" / "3.png")
    hashes = [as_dataset(tmp_path, CARD).hash_image(index) for index in range(3)]
    assert hashes[0] == hashes[1] != hashes[2]
    assert as_dataset(tmp_path, shape=(3, 16, 16)).hash_image(0) != hashes[0]


def test_directory_includes_nested_linked_and_unsuffixed_images(tmp_path, caplog):
    root = create_directory(tmp_path / "data", "Cat/a/b/1.JPG", "Cat/2", "Cat/3.dat", "Cat/._1.jpg")
    linked = create_directory(tmp_path / "linked", "4.png")
    (root / "dog").symlink_to(linked)
    (root / "Cat" / "more").symlink_to(linked)
    (root / "Cat" / "cycle").symlink_to(root)
    np.save(root / "Cat" / "5.npy", IMAGES[0].numpy())
    np.save(root / "Cat" / "labels.npy", np.arange(3))
    for name in ("README", ".DS_Store", "Cat/Thumbs.db", "Cat/notes.txt"):
        (root / name).write_text("BM is not an image")
    dataset = as_dataset(root, CARD)
    expected = ["Cat/2", "Cat/3.dat", "Cat/5.npy", "Cat/a/b/1.JPG", "Cat/more/4.png", "dog/4.png"]
    assert (dataset.files, dataset.labels.tolist()) == (expected, [3] * 5 + [5])
    assert {dataset.pixels(index).shape for index in range(6)} == {(3, 32, 32)}
    assert not caplog.records


@pytest.mark.parametrize("path", ["loose.png", "cat/.hidden/1.png", "cat/1.jxl"])
def test_skipped_image_is_reported(path, tmp_path, caplog):
    assert len(as_dataset(create_directory(tmp_path, "cat/1.png", path), CARD)) == 1
    assert path in caplog.text


def test_broken_link_raises_input_error(tmp_path):
    (create_directory(tmp_path, "cat/1.png") / "dog").symlink_to(tmp_path / "unmounted")
    with pytest.raises(stn.InputError, match="dog is a symbolic link"):
        as_dataset(tmp_path, CARD)


def test_file_name_that_is_not_utf8_is_evaluated(cifar, tmp_path):
    name = os.fsdecode("café".encode("cp1252"))
    root = create_directory(tmp_path / name, f"cat/{name}.png")
    stn.evaluate(cifar, root, tmp_path / "a.tsv", sigma=0.1, n=20, precision="float32")
    [run] = stn.read_records(tmp_path / "a.tsv")
    assert (run.data, run.files, run.label.tolist()) == ("café", (r"cat/caf\xe9.png",), [3])
    (root / "cat").rename(root / name)
    assert as_dataset(root, CARD, match_classes=False).classes == ("café",)


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        (["0", "100", "2"], [f"class {i}" for i in range(101)], [0, 100, 2]),
        (["007"], list("abcdefgh"), [7]),
        (["1", "2"], ["2", "1", "0"], [1, 0]),
        (["CAFE\u0301"], ["tea", "café"], [1]),
    ],
)
def test_directories_match_by_name_before_index(names, classes, expected):
    assert match_class_names(names, classes) == expected


@pytest.mark.parametrize("names", [["cow"], ["3"], ["0", "dog"], ["crane"]])
def test_unmatched_or_ambiguous_directory_is_rejected(names):
    with pytest.raises(stn.InputError, match=r"names none|ambiguous"):
        match_class_names(names, ["crane", "dog", "crane"])


def test_wordnet_ids_need_every_imagenet_class_in_order():
    classes = list(models.ResNet18_Weights.DEFAULT.meta["categories"])
    assert match_class_names(["n02123045", "espresso"], classes) == [281, 967]
    classes[281], classes[500] = classes[500], classes[281]
    with pytest.raises(stn.InputError, match="n02123045"):
        match_class_names(["n02123045"], classes)


def test_standard_dataset_needs_matching_classes(tiny_mnist):
    assert len(as_dataset("mnist", read_card("mnist-stn"), data_dir=tiny_mnist)) == 20
    with pytest.raises(stn.InputError, match="cannot classify mnist"):
        as_dataset("mnist", CARD, data_dir=tiny_mnist)
    resized = as_dataset("mnist", CARD, match_classes=False, data_dir=tiny_mnist)
    assert resized.pixels(0).shape == CARD.input_shape
