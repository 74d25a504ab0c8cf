"""Markdown output for the manual."""


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    """Print `title`, and then `header` and `rows` as a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
