"""One module per lesson: an introduction, an interactive figure, an exercise and a question."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """The content of one lesson. All text is Markdown.

    Attributes:
        topic: One word for the lesson selector.
        title: The heading.
        text: The introduction, which defines each term that the lesson uses.
        exercise: What to do, starting from the default settings.
        question: A question that the figure answers.
        answer: Its answer, hidden until requested.
        parameters: The URL parameters of the lesson's own controls.
        render: Renders the result, the controls and the figure.
        uses_task: Whether the figure follows the experiment's task.
    """

    topic: str
    title: str
    text: str
    exercise: str
    question: str
    answer: str
    parameters: tuple[str, ...]
    render: Callable[[], None]
    uses_task: bool = False
