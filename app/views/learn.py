"""Learn: seven interactive lessons on the method."""

from pathlib import Path

import streamlit as st

from stn_ui import controls, lessons, navigation, url_state
from stn_ui.lessons import bounds, fooling, panel, peeking, promises, renyi, training, voting

MODULES = (fooling, voting, renyi, bounds, peeking, training, promises)
LESSONS: dict[int, lessons.Lesson] = dict(enumerate((module.LESSON for module in MODULES), 1))
# The browser runs this whenever its text changes, which is once per change of lesson.
SCROLL_TO_TOP_SCRIPT = """<script>/* lesson {} */
document.querySelector('[data-testid="stMain"]').scrollTo(0, 0);
</script>"""


def open_lesson(number: int) -> None:
    """Go to lesson `number` at its default settings, as one history entry."""
    cleared = {name: None for lesson in LESSONS.values() for name in lesson.parameters}
    url_state.update_parameters({**cleared, "lesson": number})


def select_lesson() -> int:
    """Render the lesson selector and return the lesson's number."""
    number = url_state.read_choice("lesson", list(LESSONS), 1)
    with st.container(key="lesson_selector", gap=None):
        st.segmented_control(
            "Lesson",
            list(LESSONS),
            default=number,
            format_func=lambda each: f"{each} *{LESSONS[each].topic}*",
            required=True,
            label_visibility="collapsed",
            width="stretch",
            **controls.bind_widget("lesson", number, open_lesson),
        )
        st.html(SCROLL_TO_TOP_SCRIPT.format(number), unsafe_allow_javascript=True)
    return number


def render_question(number: int) -> None:
    """Render the lesson's question, its hidden answer, and the link to what follows."""
    st.markdown(f"**Question.** {LESSONS[number].question}")
    with st.expander("Show the answer", key=f"answer_{number}"):
        st.markdown(LESSONS[number].answer)
    if following := LESSONS.get(number + 1):
        label = f"Next: {following.title}"
        st.button(label, type="primary", on_click=open_lesson, args=[number + 1])
    else:
        navigation.render_page_link("explore", "Now read a real certificate in Explore →")


def render_page() -> None:
    """Render the selector and the selected lesson."""
    st.html(Path(lessons.__file__).with_name("style.css"))
    number = select_lesson()
    lesson, page = LESSONS[number], st.container(key="lesson_page")
    introduction, panel_container, question = page.container(), page.container(), page.container()
    with introduction:
        st.title(f"{number}. {lesson.title}")
        st.markdown(f"{lesson.text}\n\n**Try it.** {lesson.exercise}")
        if lesson.uses_task:
            panel.select_lesson_task()
    with question:
        render_question(number)
    # A key per lesson, so that nothing of the previous figure is shown while this one loads.
    with panel_container, st.container(key=f"lesson_number_{number}"):
        lesson.render()


render_page()
