"""What the words in the name of a folder, file, column or array say about the data."""

import re
from functools import lru_cache

NO_SPLIT = "unlabelled"  # what a folder or a cell says of pictures that take no part in training
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "t10k", "holdout", "eval", "evaluation"), "test"),
    **dict.fromkeys(
        ("unlabeled", "unlabelled", "pred", "predict", "prediction", "unused"), NO_SPLIT
    ),
}
# Words that name no class.
_GENERIC = """
    all assets data dataset datasets docs examples figures file files final folder image images img
    imgs input jpeg jpegs jpg list photo photos pic pics picture pictures png private public raw
    samples set sets split the to upload
"""
GENERIC = frozenset(_GENERIC.split())
_JOINED = re.compile(rf"(?<![a-z])({'|'.join(SPLITS)})({'|'.join(GENERIC)})(?![a-z])")
_ENDS = "(?i:train|training|val|valid|validation|test|testing)"
_AT_AN_END = re.compile(rf"^{_ENDS}([_-]|(?=[A-Z][^A-Z]*$))|[_-]{_ENDS}$")


@lru_cache(maxsize=4096)
def words_in(name: str) -> tuple[str, ...]:
    """In lower case, and without numbers.

    >>> words_in("XTrain"), words_in("ISIC_2019_testset")
    (('x', 'train'), ('isic', 'test', 'set'))
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).casefold()
    return tuple(re.findall(r"t10k|[^\W\d_]+", _JOINED.sub(r"\1 \2", spaced)))


def split_in(name: str) -> str:
    """The split that a name speaks of, if just one.

    >>> [split_in(name) for name in ("mnist_test.csv", "contest.csv", "train_test_split.txt")]
    ['test', '', '']
    """
    found = {SPLITS[word] for word in words_in(name) if word in SPLITS}
    return found.pop() if len(found) == 1 else ""


def without_split(name: str) -> str:
    """Without a first or last word for train, val or test, unless no letter would be left.

    >>> [without_split(name) for name in ("train_cat_1", "testB", "A_test", "train_1", "testudo")]
    ['cat_1', 'B', 'A', 'train_1', 'testudo']
    """
    rest = _AT_AN_END.sub("", name, count=1)
    return rest if words_in(rest) else name


def own_words(name: str) -> tuple[str, ...]:
    """The words that neither name a split nor are generic."""
    return tuple(word for word in words_in(name) if word not in SPLITS and word not in GENERIC)
