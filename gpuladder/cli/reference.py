"""Every command's help, kept ready in reference.txt. `python -m tests.test_docs` writes that from the commands."""

import os

HEADING = "$ gpuladder "
PATH = os.path.join(os.path.dirname(__file__), "reference.txt")  # noqa: PTH118, PTH120 (pathlib is slow to import)


def help_texts() -> dict[str, str]:
    """By the words before --help."""
    with open(PATH, encoding="utf-8") as file:  # noqa: PTH123
        pages = (page.partition("--help\n") for page in file.read().split(HEADING)[1:])
        return {words.strip(): text.strip() for words, _, text in pages}
