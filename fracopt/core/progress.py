"""Progress bars, shown only on request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(shown: bool, title: str, unit: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that advances a bar by one step and sets its note."""
    if not shown:
        yield lambda note: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, unit=f" {unit}") as bar:

        def advance(note: str) -> None:
            bar.set_postfix_str(note, refresh=False)
            bar.update()

        yield advance
