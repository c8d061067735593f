"""CSV files: a row of pixels or the name of a picture file for each image, and its label."""

import csv
import io
import itertools

from jaxcnn.data.files import File
from jaxcnn.data.readers.cells import is_number, separator_and_lines, split_cells
from jaxcnn.data.readers.name_table import read_file_names
from jaxcnn.data.readers.part import Part, role_in
from jaxcnn.data.readers.pixel_table import read_pixels
from jaxcnn.errors import DataError


def read(files: list[File]) -> list[Part]:
    tables = [file for file in files if file.suffix in ("csv", "tsv")]
    # Kaggle puts a sample of answers beside train.csv and test.csv.
    tables = [file for file in tables if "submission" not in file.name.lower()] or tables
    return [_part(file, files) for file in [f for f in tables if role_in(f.name)] or tables]


def _part(file: File, files: list[File]) -> Part:
    with file.unpacked() as source, io.TextIOWrapper(source, "utf-8-sig") as text:
        try:
            separator, lines = separator_and_lines(text)
            head = list(itertools.islice(lines, 200))
            rows = list(split_cells(head, separator))
            lines = itertools.chain(head, lines)
            is_wide = len(rows[-1]) > 8
            if is_wide and (len(rows) == 1 or all(map(is_number, rows[-1][2:8]))):
                return read_pixels(file, rows, lines, separator)
            return read_file_names(file, files, list(split_cells(lines, separator)))
        except UnicodeDecodeError:
            raise DataError("It is not UTF-8 text; save it as CSV UTF-8.") from None
        except csv.Error as error:
            raise DataError(f"It is not a table ({error}); save it as CSV.") from None
