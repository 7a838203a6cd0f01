import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from lockin_utils import LockinError, recheck

from .screens import MENU, data_url, saved, screen

MOVED = MENU | {"Save": (333, 121)}


def result(*arguments):
    found = recheck(*arguments)
    return found.status, found.point and pytest.approx(found.point, abs=1.5)


def test_the_three_sure_answers():
    assert result(screen(), (110, 62), screen()) == ("same", (110, 62))
    assert result(screen(), (110, 62), screen(MOVED)) == ("moved", (343, 123))
    assert result(screen(), (110, 62), screen({"Open file": (100, 60), "Delete": (400, 260)})) == ("gone", None)


@given(x=st.integers(60, 580), y=st.integers(20, 120))
def test_a_control_is_found_wherever_it_goes(x, y):
    assert recheck(screen(), MENU["Delete"], screen(MENU | {"Save": (500, 350), "Delete": (x, y)})).point == (x, y)


@pytest.mark.parametrize("style", ["inverted", "tinted", "underlined", "ringed"])
@pytest.mark.parametrize("side", [0, 1])
def test_hover_and_focus_change_nothing(style, side):
    styles = [{"Save": style} if index == side else None for index in (0, 1)]
    assert result(screen(styles=styles[0]), (100, 60), screen(MOVED, styles=styles[1])) == ("moved", (333, 121))


def test_jpeg_noise_and_other_sizes_are_borne():
    assert result(saved(screen(), "JPEG", quality=40), (100, 60), saved(screen(MOVED), "JPEG")) == ("moved", (333, 121))
    assert result(screen(), (100, 60), screen(MOVED, (900, 300))) == ("moved", (333, 121))
    assert result(screen(scale=2), (200, 120), screen(MOVED, scale=2)) == ("moved", (666, 242))
    assert result(screen(scale=2), (200, 120), screen(MOVED, scale=2).resize((640, 400))) == ("moved", (333, 121))


def rows(names, first=40):
    return [
        pair
        for row, name in enumerate(names)
        for pair in ((name, (80, first + 40 * row)), ("Edit", (420, first + 40 * row)))
    ]


def test_look_alikes_are_told_apart_by_their_row_or_not_at_all():
    then = screen(rows(["Alice", "Robert", "Chen"]))
    assert result(then, (420, 80), screen(rows(["Chen", "Alice", "Robert"]))) == ("moved", (420, 120))
    assert recheck(then, (420, 80), screen(rows(["Alice", "Chen"]))).status in ("unsure", "gone")
    assert result(screen(rows(["Item"] * 5)), (420, 80), screen(rows(["Item"] * 5, 63))) == ("unsure", None)


@pytest.mark.parametrize(
    ("label", "other"), [("Order 1041", "Order 1047"), ("Level 1", "Level 2"), ("Save", "Save as")]
)
def test_a_label_that_is_nearly_the_same_is_not_taken(label, other):
    assert recheck(screen({label: (100, 60)}), (100, 60), screen({other: (100, 160)})).point is None
    both = screen({other: (100, 60), label: (100, 160)})
    assert result(screen({label: (100, 60)}), (100, 60), both) == ("moved", (100, 160))


def test_a_blank_patch_is_unsure():
    assert result(screen(), (450, 100), screen()) == result(screen({}), (0, 0), screen({})) == ("unsure", None)


def test_an_empty_field_is_known_by_its_label():
    def form(names):
        image = Image.new("RGB", (640, 400), "white")
        draw = ImageDraw.Draw(image)
        for row, name in enumerate(names):
            draw.text((20, 20 + 80 * row), name, "black", ImageFont.load_default(14))
            draw.rectangle((20, 42 + 80 * row, 600, 76 + 80 * row), outline="#999")
        return image

    assert result(form(["Name", "Street"]), (400, 60), form(["Street", "Name"])) == ("moved", (400, 140))


def test_a_picture_and_a_tiny_screen():
    noise = np.random.default_rng(0).integers(256, size=(400, 640, 3), dtype=np.uint8)
    assert result(noise, (300, 200), np.roll(noise, (50, -70), (0, 1))) == ("moved", (230, 250))
    assert recheck(screen(), (100, 60), Image.new("RGB", (2, 1))).point is None
    assert recheck(Image.new("RGB", (1, 1)), (1, 1), screen()).status == "unsure"


def test_every_form_of_a_screenshot_gives_the_same(tmp_path):
    now = screen(MOVED)
    now.save(path := tmp_path / "now.png")
    void = now.convert("RGBA")
    void.putalpha(0)
    for form in (path, str(path), path.as_uri(), saved(now), data_url(now), np.array(now), now.convert("L"), void):
        assert recheck(screen(), np.array([100, 60]), form).point == (333, 121)


@pytest.mark.parametrize(
    ("point", "now", "message"),
    [
        ((700, 60), screen(), "not on the earlier screenshot"),
        ((float("nan"), 60), screen(), "not on the earlier screenshot"),
        ("12", screen(), "two numbers"),
        ((1, 2), "absent.png", "No such file"),
        ((1, 2), b"text", "not an image"),
        ((1, 2), "https://example.invalid/a.png", "nothing is downloaded"),
        ((1, 2), None, "give a path"),
    ],
)
def test_bad_input_is_named(point, now, message):
    with pytest.raises(LockinError, match=message):
        recheck(screen(), point, now)


def listing(names, left=60, top=60):
    image = Image.new("RGB", (640, 400), "white")
    for row, name in enumerate(names):
        ImageDraw.Draw(image).text((left, top + 24 * row), name, "black", ImageFont.load_default(14), "lm")
    return image


FONTS = ["Courier", "Garamond", "Helvetica", "Palatino", "Verdana"]


def test_the_same_text_without_its_surroundings_is_another_control():
    assert result(listing(FONTS), (80, 108), listing(FONTS, 300, 200)) == ("moved", (320, 248))
    assert result(listing(FONTS), (80, 108), listing(FONTS[3:] + FONTS[:3])) == ("moved", (80, 156))
    assert result(listing(FONTS), (80, 108), listing(["Helvetica"], 300, 200)) == ("gone", None)


@pytest.mark.parametrize("point", [(80, 108), (200, 108)], ids=["on the label", "beside it"])
def test_the_pointer_is_no_part_of_a_control(point):
    def with_pointer(x, y):
        image = listing(FONTS)
        ImageDraw.Draw(image).polygon([(x, y), (x, y + 17), (x + 5, y + 12), (x + 12, y + 12)], "black", "white")
        return image

    assert result(with_pointer(400, 300), point, with_pointer(*point)) == ("same", point)
    assert result(with_pointer(*point), point, with_pointer(400, 300)) == ("same", point)


def test_another_digit_in_the_same_place_is_no_pointer():
    then, now = (listing([*FONTS[:2], f"Level {digit}", *FONTS[3:]]) for digit in "17")
    assert recheck(then, (80, 108), now).point is None


@pytest.mark.parametrize(("code", "fewest"), [("INV-204{}", 4), ("{}0413 Export", 4), ("A{}", 0)])
def test_codes_that_differ_by_a_digit_are_not_taken_for_each_other(code, fewest):
    """A code of two letters could be an icon, which is not followed without its surroundings."""

    def buttons(digits):
        return {code.format(digit): (200, 40 + 45 * row) for row, digit in enumerate(digits)}

    then = buttons("13568902")
    for now in (buttons("20986531"), buttons("35689027")):
        found = {label: recheck(screen(then), point, screen(now)).point for label, point in then.items()}
        assert all(point in (None, now.get(label)) for label, point in found.items())
        assert sum(point is not None for point in found.values()) >= fewest


@pytest.mark.parametrize("size", [(640, 400), (512, 320)], ids=["a larger screenshot", "one that shows less"])
@pytest.mark.parametrize("label", MENU)
def test_a_control_is_found_when_the_displays_scaling_changes(size, label):
    plain, scaled = screen(), screen(size=size, scale=1.25)
    point, there = MENU[label], tuple(1.25 * side for side in MENU[label])
    for found, truth in ((recheck(plain, point, scaled), there), (recheck(scaled, there, plain), point)):
        assert found.status == "unsure" or found.point == pytest.approx(truth, abs=4)


def test_at_another_scale_a_page_of_words_is_found_and_not_only_unsure():
    buttons = {name: (100, 40 + 45 * row) for row, name in enumerate(FONTS)}
    scaled = screen(buttons, (512, 320), 1.25)
    assert recheck(screen(buttons), buttons["Helvetica"], scaled).point == pytest.approx((125, 162), abs=4)


def test_the_same_buttons_under_other_words_are_another_dialogs():
    def dialog(lines, left, top):
        image = screen({"Cancel": (left + 50, top + 120), "Export": (left + 160, top + 120)})
        for row, line in enumerate(lines):
            ImageDraw.Draw(image).text((left, top + 16 * row), line, "black", ImageFont.load_default(12))
        return image

    options = ["Keep the outlines", "Embed all fonts", "Skip hidden pages", "Sign the file"]
    folders = ["Documents", "Downloads", "Pictures", "Templates"]
    assert result(dialog(options, 60, 40), (220, 160), dialog(options, 300, 200)) == ("moved", (460, 320))
    assert recheck(dialog(options, 60, 40), (220, 160), dialog(folders, 300, 200)).point is None


def test_the_same_picture_with_another_caption_is_another_control():
    def shelf(captions, top):
        image = Image.new("RGB", (640, 400), "white")
        image.paste(
            Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 30), dtype=np.uint8)).resize((120, 80)),
            (100, top),
        )
        for column, caption in enumerate(captions):
            ImageDraw.Draw(image).text((130 + 160 * column, top + 110), caption, "black", ImageFont.load_default(14))
        return image

    categories, products = ["Burgers", "Drinks"], ["Double stack", "Cheese melt"]
    assert result(shelf(categories, 100), (160, 140), shelf(categories, 160)) == ("moved", (160, 200))
    assert recheck(shelf(categories, 100), (160, 140), shelf(products, 160)).point is None
