"""Annotation files and screenshots as people save them."""

import base64
import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lockin_app.commands import cli
from lockin_measure.stimuli import annotations
from lockin_measure.stimuli.datasets import read_dataset
from lockin_measure.stimuli.images import open_image, png_bytes
from lockin_utils import LockinError, open_run

from ..support import write_dataset, write_params

CLEAN = "image,target,x1,y1,x2,y2\nshots/a.png,Save,300,20,360,50\nshots/a.png,Größe 保存,20,250,90,280\n"
ITEMS = [("Save", "top"), ("Größe 保存", "bottom")]
BOXES = {"xyxy": [[300, 20, 360, 50], [20, 250, 90, 280]], "xywh": [[300, 20, 60, 30], [20, 250, 70, 30]]}
BOXES["fractions"] = [[0.75, 0.07, 0.9, 0.17], [0.05, 0.83, 0.22, 0.93]]


@pytest.fixture
def data(tmp_path, capsys):
    """Runs `lockin data --json` on some content: the items and the reasons for skipping, or else the error."""
    (tmp_path / "shots").mkdir()
    Image.new("RGB", (400, 300), "grey").save(tmp_path / "shots/a.png")

    def read(content, name="set.csv", *flags):
        content = json.dumps(content) if isinstance(content, list) else content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        code, printed = cli.main(["data", str(tmp_path / name), "--json", *flags]), capsys.readouterr()
        if code:
            return printed.err
        found = json.loads(printed.out)
        return [(i["target"], i["correct"]) for i in found["items"]], {
            s["record"]: s["reason"] for s in found["skipped"]
        }

    return read


def records(boxes, image="img_filename", box="bbox", **more):
    pairs = zip(ITEMS, BOXES[boxes], strict=True)
    return [{image: "shots/a.png", "instruction": target, box: values, **more} for (target, _), values in pairs]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("300", "300,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("image, target", "Image , TARGET"),
        "\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
        CLEAN.replace("/", "\\"),
        "sep=;\r\n" + CLEAN.replace(",", ";"),
        'Screens of "Mail, March\n\n' + CLEAN,
        "Exported;2026-03-01\nimage,count\n# by, hand\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace("image,", "Image  Path,"),
        CLEAN.replace("300,20,360,50", "360,50,300,20"),
        CLEAN.replace("300,20,360,50", "300,-9,412,50"),
    ],
)
def test_a_csv_reads_alike_however_it_was_saved(data, text):
    assert data(text) == (ITEMS, {})


@pytest.mark.parametrize(
    "content",
    [
        records("xywh", data_type="icon", data_source="web"),
        records("xyxy", img_size=[400, 300], ui_type="icon"),
        records("xywh", "image_path", "box_coordinates", box_type="bbox", image_size=[400, 300]),
        records("xyxy", "image_path", "box_coordinates", box_type="polygon"),
        records("fractions", "image_path", image_size=[400, 300]),
    ],
    ids=["ScreenSpot", "Pro", "OSWorld-G", "polygons of four", "MMBench-GUI"],
)
def test_public_layouts(data, content):
    assert data(content, "set.json") == (ITEMS, {})
    assert data("\ufeff" + "\r\n\r\n".join(map(json.dumps, content)), "set.jsonl") == (ITEMS, {})


@pytest.mark.parametrize("rows", [records("fractions", "file_name"), records("xywh", data_type="text")])
def test_parquet_with_embedded_images(data, tmp_path, rows):
    embedded = {"bytes": (tmp_path / "shots/a.png").read_bytes(), "path": None}
    (tmp_path / "shots/a.png").unlink()
    assert data(pd.DataFrame(rows).assign(image=[embedded] * 2).to_parquet(), "set.parquet") == (ITEMS, {})


def test_an_ambiguous_convention_is_asked_for(data):
    content = [{"image": "shots/a.png", "target": "Save", "bbox": [10, 100, 50, 120]}]
    assert "--box xyxy or --box xywh" in data(content, "set.json")
    assert data(content, "set.json", "--box", "xyxy") == ([("Save", "top")], {})
    assert "crosses" in data(content, "set.json", "--box", "xywh")[1][1]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("shots/a.png,Open,10,140,50,160", "crosses the dividing line"),
        ("shots/a.png,Open,10,10,10,40", "empty"),
        ("shots/a.png,Open,10,10,900,40", "outside"),
        ("shots/a.png,Open,ten,10,50,40", "not a number"),
        ("shots/a.png,the top-left icon,10,10,50,40", "gives the position away"),
        (f"shots/a.png,{'x' * 1001},10,10,50,40", "too long"),
        ("shots/a.png,,10,10,50,40", "target is empty"),
        ("shots/a.png,Save, then quit,10,10,50,40", "more cells"),
        ("shots/a.png,Save,300,20,360,50", "repeats record 1"),
        ("shots/b.png,Open,10,10,50,40", "missing"),
        ("set.csv,Open,10,10,50,40", "unreadable"),
    ],
)
def test_a_record_is_skipped_with_its_reason(data, row, reason):
    items, skipped = data(CLEAN + row)
    assert (items, list(skipped)) == (ITEMS, [3])
    assert reason in skipped[3]


@pytest.mark.parametrize(
    ("delimiter", "box"),
    [
        (",", '"1,080",20,"1,200",50'),
        (",", '"1,080.0",20,"1,200.00",50'),
        (";", "1.080;20;1.200;50"),
        (";", "1.080,0;20,0;1.200,0;50,0"),
        (";", "1 080;20;1\u00a0200;50"),
        ("\t", "1,080\t20\t1'200\t50"),
    ],
)
def test_thousands_are_read_as_a_spreadsheet_writes_them(tmp_path, delimiter, box):
    Image.new("RGB", (1280, 720)).save(tmp_path / "a.png")
    rows = ["image,target,x1,y1,x2,y2", "a.png,Open,20,600,90,640", "a.png,Save,"]
    (tmp_path / "set.csv").write_text("\n".join(rows).replace(",", delimiter) + box)
    items = read_dataset(tmp_path / "set.csv", "vertical").items
    assert [item.box for item in items] == [(20, 600, 90, 640), (1080, 20, 1200, 50)]


def test_boxes_that_fit_a_grid_of_1000_as_well_as_their_images_need_their_unit(tmp_path):
    Image.new("RGB", (1024, 1024)).save(tmp_path / "a.png")
    (tmp_path / "set.csv").write_text("image,target,x1,y1,x2,y2\na.png,Save,875,875,1000,1000\n")
    with pytest.raises(LockinError, match="--unit 1000"):
        read_dataset(tmp_path / "set.csv", "vertical")
    assert read_dataset(tmp_path / "set.csv", "vertical", unit="1000").items[0].box == (896, 896, 1024, 1024)


def test_one_stray_box_does_not_turn_fractions_into_pixels(data):
    rows = [
        f"shots/a.png,{item[0]},{','.join(map(str, box))}," for item, box in zip(ITEMS, BOXES["fractions"], strict=True)
    ]
    items, skipped = data("\n".join(["image,target,x1,y1,x2,y2,problem", *rows, "shots/a.png,Edge,.9,.8,3,.9,"]))
    assert (items, list(skipped)) == (ITEMS, [3])


@pytest.mark.parametrize("flags", [(), ("--window", "64")])
def test_a_label_in_two_places_is_skipped_in_both(data, flags):
    items, skipped = data(
        "image,target,x,y,w,h\nshots/a.png,Save,90,60,9,9\nshots/a.png,Save,90,200,9,9", "set.csv", *flags
    )
    assert (items, set(skipped.values())) == ([], {"its target names controls in two places"})


def test_right_click_and_desktop_give_nothing_away(data):
    text = CLEAN.replace("Save", "Right-click the desktop")
    assert data(text, "set.csv", "--task", "quadrant")[0][0] == ("Right-click the desktop", "top right")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN.encode("utf-16"), "set.csv", "not UTF-8"),
        (CLEAN.replace("target", "label"), "set.csv", "has no target"),
        ("", "set.csv", "no records"),
        ('{"image": 1}\n{', "set.jsonl", "line 2"),
        ("[" * 10**5 + "]" * 10**5, "set.json", "nested too deeply"),
        ("[" * 10**5 + "]" * 10**5, "set.jsonl", "nested too deeply"),
        (CLEAN.replace("Save", "x" * 10**6), "set.csv", "line 2: a cell is far too long"),
        ('{"images": [{}], "annotations": []}', "set.json", "COCO or labelme export, but is malformed"),
        ("PK", "set.xlsx", "Save it as .csv"),
        (CLEAN + "x,y,1,2,3,4\n" * annotations.MAX_RECORDS, "set.csv", "more than 100,000 records"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_used_names_the_cause(data, content, name, message):
    assert message in data(content, name)


def test_truncated_and_oversized_images_are_named(data, tmp_path):
    (tmp_path / "shots/a.png").write_bytes(png_bytes(Image.effect_noise((400, 300), 50))[:5000])
    assert "truncated" in data(CLEAN)[1][1]
    Image.new("1", (17_000, 300)).save(tmp_path / "shots/a.png")
    assert "over the limit" in data(CLEAN)[1][1]


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("P", "PNG"), ("RGB", "JPEG"), ("RGBA", "WEBP")])
def test_image_formats_look_alike_and_transparency_is_white(mode, kind):
    image, saved = Image.new("RGBA", (32, 32), (255, 255, 255, 255) if kind == "JPEG" else (0, 0, 0, 0)), io.BytesIO()
    image.paste((0, 0, 255, 255), (0, 0, 32, 16))
    image.convert(mode).save(saved, kind)
    opened = open_image(saved.getvalue())
    assert opened.getpixel((5, 3)) + opened.getpixel((5, 28)) == pytest.approx((0, 0, 255, 255, 255, 255), abs=6)


def test_a_contact_sheet_is_drawn_whatever_the_labels(data, tmp_path):
    data(CLEAN.replace("Save", r"$\frac$"), "set.csv", "--sheet", str(tmp_path / "sheet.png"))
    assert Image.open(tmp_path / "sheet.png").width > 1000


def test_windows_are_balanced_pairs_that_stay_together_in_cohorts_that_fit(tmp_path):
    rows = []
    for number in range(9):
        image = Image.new("RGB", (600, 600), (number, 0, 0))
        image.paste("white", (280, 290, 320, 310))
        image.save(tmp_path / f"{number}.png")
        rows.append((f"{number}.png", "NA", 280, 290, 320, 310))
    pd.DataFrame(rows, columns=["image", "target", *annotations.CORNERS]).to_csv(tmp_path / "set.csv", index=False)
    run = open_run(write_params(tmp_path, dataset={"path": "../set.csv", "window": 200}))
    assert run.items.groupby("cohort").size().to_dict() == {"behavior": 6, "geometry": 12}
    assert set(run.items.target) == {"NA"}
    for _, pair in run.items.groupby("scene"):
        assert (list(pair.place), pair.fold.nunique()) == (["top", "bottom"], 1)
        assert list(pair.image) == list(pair.earlier[::-1])
        for item in pair.itertuples():
            box = open_image(run.folder / item.image).crop((item.x1, item.y1, item.x2, item.y2))
            assert box.getcolors() == [(40 * 20, (255, 255, 255))]

    (tmp_path / "set.csv").write_text((tmp_path / "set.csv").read_text().replace("NA", "Save"))
    assert set(open_run(tmp_path / "params/study.yaml").items.target) == {"Save"}
    (tmp_path / "set.csv").unlink()
    assert set(open_run(run.folder).items.target) == {"Save"}


def test_a_coco_export(data):
    content = {
        "images": [{"id": 7, "file_name": "shots/a.png", "width": 400, "height": 300}],
        "categories": [{"id": 1, "name": "Save"}, {"id": 2, "name": "button"}],
        "annotations": [
            {"image_id": 7, "category_id": 1, "bbox": BOXES["xywh"][0]},
            {"image_id": 7, "category_id": 2, "bbox": BOXES["xywh"][1], "attributes": {"text": ITEMS[1][0]}},
            {"image_id": 8, "category_id": 1, "bbox": [1, 1, 1, 1]},
        ],
    }
    assert data(json.dumps(content), "set.json") == (ITEMS, {3: "its image_id is not among the file's images"})


@pytest.mark.parametrize("embedded", [False, True])
def test_a_labelme_export(data, tmp_path, embedded):
    shapes = [
        {"label": ITEMS[0][0], "shape_type": "rectangle", "points": [[360, 50], [300, 20]]},
        {"label": ITEMS[1][0], "shape_type": "polygon", "points": [[20, 250], [90, 260], [50, 280]]},
    ]
    content = {"shapes": shapes, "imagePath": "shots\\a.png", "imageWidth": 400, "imageHeight": 300, "imageData": None}
    if embedded:
        content["imageData"] = base64.b64encode((tmp_path / "shots/a.png").read_bytes()).decode()
        (tmp_path / "shots/a.png").unlink()
    assert data(json.dumps(content), "set.json") == (ITEMS, {})


@pytest.mark.parametrize(
    ("size", "unit", "frame"),
    [
        ((1080, 2400), "1000", (1000, 1000)),
        ((1920, 1080), "1000", (1000, 1000)),
        ((800, 600), "1000", (1000, 1000)),
        ((1280, 800), "percent", (100, 100)),
        ((2560, 1600), "2x", (1280, 800)),
        ((1170, 2532), "3x", (390, 844)),
        ((1280, 720), "1920x1080", (1920, 1080)),
    ],
)
def test_boxes_in_another_unit_are_questioned_and_then_read_rightly(tmp_path, capsys, size, unit, frame):
    Image.new("RGB", size, "grey").save(tmp_path / "a.png")
    corners = np.random.default_rng(0).uniform(0.02, 0.9, (32, 2))
    shares = np.hstack([corners, corners + 0.03])

    def read(scale, **stated):
        table = pd.DataFrame(shares * np.tile(scale, 2), columns=annotations.CORNERS).round(2)
        table.assign(image="a.png", target=[f"Item {n}" for n in range(32)]).to_csv(tmp_path / "set.csv", index=False)
        return read_dataset(tmp_path / "set.csv", "vertical", **stated).items

    truth = read(size)
    assert capsys.readouterr().err == ""
    with pytest.raises(LockinError, match=r"may not be in the images' pixels.*--unit"):
        read(frame)
    items = read(frame, unit=unit)
    assert [item.place for item in items] == [item.place for item in truth]
    np.testing.assert_allclose([item.box for item in items], [item.box for item in truth], atol=0.2)
    assert read(frame, unit="pixels")


def test_an_alpha_channel_that_was_never_filled_in_is_ignored(data, tmp_path):
    image = Image.new("RGBA", (400, 300), (10, 20, 30, 0))
    image.save(tmp_path / "shots/a.png")
    assert "wholly transparent" in data(CLEAN)[1][1]
    image.putpixel((0, 0), (200, 0, 0, 0))
    image.save(tmp_path / "shots/a.png")
    [item, _] = read_dataset(tmp_path / "set.csv", "vertical").items
    assert [item.picture.open().getpixel(point) for point in ((0, 0), (5, 5))] == [(200, 0, 0), (10, 20, 30)]


@pytest.mark.parametrize(("scenes", "sizes"), [(12, {"behavior": 12}), (24, {"behavior": 10, "geometry": 14})])
def test_a_small_dataset_gets_the_study_that_it_can_support(tmp_path, capsys, scenes, sizes):
    (tmp_path / "p.yaml").write_text("model: {name: a/b}\ndataset: set.csv")
    write_dataset(tmp_path, scenes)
    assert open_run(tmp_path / "p.yaml").items.groupby("cohort").scene.nunique().to_dict() == sizes
    assert ("behavior alone" in capsys.readouterr().err) == ("geometry" not in sizes)
