"""Capture the screenshots that the clicking adapter is trained on.

    python data/training_pages.py data/training

They show three open-source themes, and pages that are laid out at random so that controls stand everywhere. Every
control gets a random label, so the agent must read. No page of Gentelella, the theme of the study, is among them.
"""

import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from capture_pages import download

THEMES = {"admin-lte": ("3.2.0", "2.4.18"), "startbootstrap-sb-admin-2": ("4.1.4",)}
PAGES_PER_THEME = 14
RANDOM_PAGES = 50
LABELS = 6000
FLAGS = "--stills 7 --offline --hide-pictures --written-names --colours 64".split()
FONTS = ("sans-serif", "system-ui", "Arial", "Helvetica", "Verdana", "sans-serif", "serif")


def words_of(pages: list[Path]) -> list[str]:
    text = " ".join(page.read_text(errors="replace") for page in pages)
    text = re.sub(r"<(script|style).*?</\1>|<!--.*?-->|<[^>]*>", " ", text, flags=re.DOTALL)
    return sorted({word.lower() for word in re.findall(r"\b[A-Za-z][a-z]{2,10}\b", text)})


def random_label(rng: random.Random, words: list[str]) -> str:
    label = " ".join(rng.sample(words, rng.choice([1, 1, 2, 2, 2, 3])))
    return rng.choice([label.capitalize(), label.title()])[:26]


def random_block(rng: random.Random, words: list[str]) -> str:
    count = rng.randint(2, 4)
    align = rng.choice(["left", "left", "center", "right"])
    blocks = [
        f"<p>{' '.join(rng.sample(words, rng.randint(4, 20))).capitalize()}.</p>",
        f"<h3>{random_label(rng, words)}</h3>",
        f'<div style="height:{rng.randint(10, 90)}px"></div>',
        f'<div style="text-align:{align}">' + "<button>x</button>" * (count - 1) + "</div>",
        f'<div style="text-align:{align}"><button class="plain">x</button><button>x</button></div>',
        f'<div style="text-align:{align}">' + '<a href="#">x</a>' * (count - 1) + "</div>",
        "<nav>" + '<a href="#">x</a>' * count + "</nav>",
        "<div>" + '<span role="tab">x</span>' * count + "</div>",
        rng.choice(['<input placeholder="x">', "<label>x<input></label>"]),
    ]
    return rng.choice(blocks)


def random_page(rng: random.Random, words: list[str]) -> str:
    hue = rng.randrange(360)
    paper, card, ink = ("#1c2026", "#282d35", "#ddd") if rng.random() < 0.15 else ("#f3f4f7", "#fff", "#333")
    menu_paper, menu_ink = rng.choice([(f"hsl({hue} 25% 16%)", "#aab2bf"), ("#222", "#eee"), (card, ink)])
    style = f"""
    body {{ margin: 0; display: flex; flex-direction: {rng.choice(["row", "row", "row-reverse"])}; background: {paper};
      color: {ink}; font: {rng.randint(12, 16)}px {rng.choice(FONTS)} }}
    aside {{ flex: 0 0 {rng.randint(170, 260)}px; background: {menu_paper} }}
    aside a {{ display: block; margin: 1px 8px; padding: {rng.randint(5, 12)}px {rng.randint(8, 44)}px;
      color: {menu_ink} }}
    main {{ flex: 1; columns: {rng.randint(2, 4)}; padding: 16px }}
    section {{ background: {card}; padding: 14px; margin-bottom: 16px; border: 1px solid #8884; break-inside: avoid }}
    a {{ color: hsl({hue} 60% 48%); text-decoration: none; display: inline-block; padding: 4px 8px }}
    nav a {{ display: block; padding: {rng.randint(5, 11)}px; color: inherit }}
    button, input, [role=tab] {{ font: inherit; margin: 5px 3px; padding: {rng.randint(4, 9)}px 12px;
      display: inline-block; border: 1px solid #8886; border-radius: {rng.randint(0, 8)}px;
      background: none; color: inherit }}
    button:not(.plain) {{ background: hsl({hue} 60% 42%); color: #fff }}
    input {{ width: 85%; display: block }} [role=tab] {{ border-width: 0 0 1px; border-radius: 0 }}
    """
    links = ['<a href="#">x</a>'] * 5 + [f'<div style="height:{rng.randint(10, 40)}px"></div>']
    menu = f"<aside>{''.join(rng.choices(links, k=70))}</aside>" if rng.random() < 0.7 else ""
    cards = ["".join(random_block(rng, words) for _ in range(rng.randint(2, 5))) for _ in range(26)]
    sections = "".join(f"<section>{card}</section>" for card in cards)
    return f"<!doctype html><style>{style}</style>{menu}<main>{sections}</main>"


def main(out: Path) -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        themes = [download(theme, version, scratch) for theme, versions in THEMES.items() for version in versions]
        pages = [sorted([*theme.glob("*.html"), *theme.glob("pages/**/*.html")]) for theme in themes]
        words = words_of([page for own in pages for page in own])
        chosen = [page for own in pages for page in rng.sample(own, min(PAGES_PER_THEME, len(own)))]
        (scratch / "random").mkdir()
        for number in range(RANDOM_PAGES):
            (scratch / f"random/{number}.html").write_text(random_page(rng, words))
        labels = scratch / "labels.txt"
        labels.write_text("\n".join(random_label(rng, words) for _ in range(LABELS)))
        command = [sys.executable, "-m", "lockin_utils", "capture", scratch / "random", *chosen]
        subprocess.run([*command, "--out", out, "--labels", labels, *FLAGS], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
