"""FounderType's protocol on glyphs drawn from font files: one class per font."""

import unicodedata
from dataclasses import dataclass
from importlib.resources import files as package_files
from pathlib import Path

from fontTools.ttLib import TTFont

from oneclass.datasets.base import ImageDataModule, Split
from oneclass.errors import OneClassError, first_line
from oneclass.images.sources import FileImage, Glyph
from oneclass.runtime import files

# Matplotlib's text faces. The rest of what it ships are symbols.
_SHIPPED = ("DejaVuSans", "DejaVuSerif", "STIXGeneral")


@dataclass(eq=False, kw_only=True)
class Fonts(ImageDataModule):
    characters: str | None = None

    def setup(self, stage: str) -> None:
        self._fonts: dict[str, FileImage] = {}
        for path in sorted(self._paths(), key=files.natural_order):
            name = Path(path).stem
            name = Path(path).relative_to(self.folder).as_posix() if name in self._fonts else name
            self._fonts[name] = FileImage(name, path)
        self._drawable = {name: _characters_of(font.path) for name, font in self._fonts.items()}
        self._alphabet = list(dict.fromkeys(self.characters or self._default_alphabet()))
        self.train_classes = self.test_classes = list(self._fonts)

    def _paths(self) -> list[str]:
        if not self.root:
            shipped = files.walk(str(package_files("matplotlib") / "mpl-data/fonts/ttf"), (".ttf",))
            return [p for p in shipped if Path(p).name.startswith(_SHIPPED) and "Display" not in p]
        suffixes = (".ttf", ".otf", ".ttc", ".otc")
        if not (self.folder.is_dir() and (paths := list(files.walk(self.folder, suffixes)))):
            raise OneClassError(
                f"dataset.root: there are no .ttf, .otf or .ttc files in {self.folder}. "
                "Check the path, or leave it out to use the fonts that ship with matplotlib."
            )
        return paths

    def _default_alphabet(self) -> str:
        """FounderType's characters if every font is Chinese, else Latin, Greek and Cyrillic."""
        codes = (bytes([row, cell]) for row in range(0xB0, 0xF8) for cell in range(0xA1, 0xFF))
        hanzi = "".join(code.decode("gb2312", errors="replace") for code in codes).replace(
            "\ufffd", ""
        )
        if all(len(drawable.intersection(hanzi)) > 1000 for drawable in self._drawable.values()):
            return hanzi
        spans = (0x30, 0x180), (0x391, 0x3CA), (0x410, 0x450)
        return "".join(filter(str.isalnum, (chr(c) for span in spans for c in range(*span))))

    def split(self, name: str) -> Split:
        glyphs = [
            Glyph(f"{name}/U+{ord(character):04X}", self._fonts[name], character)
            for character in self._alphabet
            if character in self._drawable[name] and unicodedata.category(character)[0] not in "CZ"
        ]
        return self.divide(name, glyphs, 0.5)


def _characters_of(path: str) -> set[str]:
    """Those that the font has a glyph with ink for. Of a collection, the first font counts."""
    try:
        with TTFont(path, fontNumber=0, lazy=True) as font:
            # Glyph 0 is the box that stands in for missing characters.
            numbers = {c: font.getGlyphID(name) for c, name in (font.getBestCmap() or {}).items()}
            offsets = font["loca"].locations if "loca" in font else None
            return {
                chr(code)
                for code, n in numbers.items()
                if n and (offsets is None or offsets[n + 1] > offsets[n])
            }
    except Exception as error:  # fontTools raises many kinds on damaged files
        raise OneClassError(
            f"{path} is not a usable font ({first_line(error)}). Remove it."
        ) from error
