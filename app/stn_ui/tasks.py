"""The tasks that a visitor can choose, and the models for each, derived from the cards."""

from dataclasses import dataclass
from functools import cache

from stn_core.models.card import Card
from stn_core.server_config import get_default_model_name, load_custom_models
from stn_ui import resources

DIGIT_TASK, SMALL_IMAGE_TASK, PHOTO_TASK = "mnist", "cifar10", "imagenet"
_TASK_TITLES = {DIGIT_TASK: "Digits", SMALL_IMAGE_TASK: "CIFAR-10", PHOTO_TASK: "Photos"}
# The title and description of each recipe, in the order in which they are listed.
_RECIPE_TEXTS = {
    "stn": ("Stability training (STN)", "Learns to answer alike with and without noise."),
    "stability": ("Stability training (STN)", "Learns to answer alike with and without noise."),
    "gaussian": ("Gaussian noise", "Learns from noisy images alone."),
    "consistency": ("Consistency", "Learns to answer alike on two noisy copies."),
    "margin": ("Margin", "Learns to win the vote by a wide margin."),
    "plain": ("Ordinary training", "Learns from clean images alone."),
    "trades": ("TRADES", "Trained against attacks, without noise."),
    "madry": ("Adversarial (Madry)", "Trained on attacked images, without noise."),
}


@dataclass(frozen=True)
class Task:
    """A set of classes and an input size, with the models for it, the default first."""

    key: str
    title: str
    models: tuple[str, ...]
    is_custom: bool = False

    @property
    def card(self) -> Card:
        """The card of the default model."""
        return resources.get_card(self.models[0])


@cache
def list_tasks() -> dict[str, Task]:
    """Return the tasks by key: one per custom model, then the pretrained ones."""
    custom_names = list(load_custom_models())
    tasks = [Task(f"custom-{name}", name, (name,), is_custom=True) for name in custom_names]
    recipes = list(_RECIPE_TEXTS)
    pretrained = sorted(
        (name for name in resources.list_model_names() if name not in custom_names),
        key=lambda name: (recipes.index(resources.get_card(name).recipe), name),
    )
    for key, title in _TASK_TITLES.items():
        models = tuple(name for name in pretrained if resources.get_card(name).data == key)
        tasks.append(Task(key, title, models))
    return {task.key: task for task in tasks}


def get_default_task() -> Task:
    """Return the first custom model's task, or else the pretrained default."""
    return get_task_of_model(get_default_model_name())


def get_task_of_model(model: str) -> Task:
    """Return the task that lists `model`."""
    return next(task for task in list_tasks().values() if model in task.models)


def get_method_title(model: str) -> str:
    """Return the training method of `model` in a few words, unique within its task."""
    task, card = get_task_of_model(model), resources.get_card(model)
    if task.is_custom:
        return model
    title = _RECIPE_TEXTS[card.recipe][0]
    if model == task.models[0] or model == f"{task.key}-{card.recipe}":
        return title
    variant = model.rpartition("-")[2]
    return f"{title}, {({'laplace': 'Laplace', 'vitb': 'larger network'}).get(variant, variant)}"


def describe_method(model: str, sigma: float) -> str:
    """Return a line on how `model` was trained, with its accuracy at the σ nearest `sigma`."""
    card = resources.get_card(model)
    text = _RECIPE_TEXTS.get(card.recipe, ("", "Added by whoever runs this server."))[1]
    if card.accuracy is None:
        return text
    text += f" Accuracy: {card.accuracy.clean:.1%} clean"
    if card.accuracy.noisy:
        nearest = min(card.accuracy.noisy, key=lambda measured: abs(measured - sigma))
        text += f", {card.accuracy.noisy[nearest]:.1%} at σ = {nearest:g}"
    return f"{text}."


def list_comparable_models(model: str) -> list[str]:
    """Return the other models with the same input and classes, the most instructive first.

    That is the one trained without noise, or for that one itself, the task's default.
    """

    def get_interface(name: str) -> tuple[object, ...]:
        card = resources.get_card(name)
        return card.input_shape, card.style, card.resize, card.classes

    names = [name for task in list_tasks().values() for name in task.models if name != model]
    names = [name for name in names if get_interface(name) == get_interface(model)]
    if resources.get_card(model).recipe == "plain":
        return names
    return sorted(names, key=lambda name: resources.get_card(name).recipe != "plain")
