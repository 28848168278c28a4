"""Text files as physicists write them: every row is read, or a message names the line."""

import gzip
import random

import numpy as np
import pytest

import hepfit
from hepfit import Events, HepfitError, Workspace
from hepfit.inputs import text_tables

ROWS = "0.5,2\n1.5,3\n1.5,4\n"
pytestmark = pytest.mark.usefixtures("quiet")


@pytest.fixture
def read(tmp_path):
    def read(content, name="events.csv", variable="m", **keys):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        ws = Workspace(variable=variable, bins=(2, 0, 2), background=Events(path, **{"weight": "w"} | keys))
        return ws.channels[0].samples[0].histogram.values.tolist()

    return read


ALIKE = {
    "spaces": "m w\n0.5 2\n1.5 3\n1.5 4\n",
    "aligned": "   m \t  w \n 0.5    2\n 1.5\t3  \n 1.5    4",
    "tabs": "note\tm\tw\na b\t0.5\t2\n\t1.5\t3\nc\t1.5\t4\n",
    "bars": "m | w\n0.5 | 2\n1.5 | 3\n1.5 | 4\n",
    "decimal commas": "m;w\n0,5;2\n1,5;3,0\n1,5;4\n",
    "semicolons and points": "sep=;\nm;w\n0.5;2\n1.5;3\n1.5;4\n",
    "comments": "# m and w of run 2\nm,w\n0.5,2 # odd\n# second run, m and w again\n# 0.5,9\n1.5,3\n1.5,4\n#end\n",
    "commented header": "# the m and w of each event\n# m w\n# GeV 1\n0.5 2\n1.5 3\n1.5 4\n",
    "titles": "13 TeV data\nm of Z and its w,,\nRun,2018\n\nm,w\n" + ROWS,
    "ReadFile": "m/F:w/D\n0.5 2\n1.5 3\n1.5 4\n",
    "ReadFile with commas": "m/F:w/I\n" + ROWS,
    "types": "m/F,w/D\n" + ROWS,
    "letter case": "M,W\n" + ROWS,
    "exact case first": "M,m,w\n9,0.5,2\n9,1.5,3\n9,1.5,4\n",
    "quotes": '"m", "w"\n"0.5", "2"\n1.5,+3\n1.5,4e0\n',
    "empty rows": "\n\nm,w\n\n0.5,2\n,\n  \n1.5,3\n1.5,4\n,\n\n",
    "line ends": "\ufeffm,w\r\n0.5,2\r1.5,3\n1.5,4",
    "joined alike": "m,w\n0.5,2\nm,w\n1.5,3\n1.5,4\n",
    "joined with a mark": "\ufeffm,w\n0.5,2\n\ufeffm,w\n1.5,3\n1.5,4\n",
    "joined savetxt": "# m w\n0.5 2\n# m w\n1.5 3\n1.5 4\n",
    "apostrophes": "m,w,note\n0.5,2,'12\n1.5,3,m\n1.5,4,Z'\n",
    "spreadsheet errors": "note,m,w\n#N/A,0.5,2\n#DIV/0!,1.5,3\na,1.5,4\n",
    "a comment of as many words": "run,m,w\n1,0.5,2\n# m and w\n1,1.5,3\n1,1.5,4\n",
    "a comment like the header": "# w and m\nrun m w\n1 0.5 2\n1 1.5 3\n1 1.5 4\n",
    "index": ",m,w\n0,0.5,2\n1,1.5,3\n2,1.5,4\n",
}


@pytest.mark.parametrize("kind", ALIKE)
def test_files_as_people_save_them(read, kind):
    assert read(ALIKE[kind]) == [2, 7]


def test_savetxt_gzip_and_folders_named_like_columns(read, tmp_path):
    np.savetxt(tmp_path / "saved.txt", [[0.5, 2], [1.5, 3], [1.5, 4]], header="m w")
    assert read((tmp_path / "saved.txt").read_text(), "events.txt") == [2, 7]
    assert read(gzip.compress(f"m,w\n{ROWS}".encode()), "events.csv.gz") == [2, 7]
    assert read(f"m,w\n{ROWS}", "m=1.5/events.csv") == read(f"m,w\n{ROWS}", "year=2018/events.csv") == [2, 7]
    assert read("m,w\n# none\n") == [0, 0]


REFUSED = {
    "m,w\n" + "0.5,1\n" * 1000 + "m,w,n\n" + "1.5,1,0\n" * 10: "line 1002 is a second header",
    "m,w\n0.5,2\nw,m\n3,1.5\n": "line 3 is a second header",
    "# m w\n0.5 2\n# w m\n3 1.5\n": "line 3 is a second header",
    "x,y\n0.5,2\nm,w\n1.5,3\n": "line 2 is a row of numbers above the header",
    "m,w\n0.5,2\n1.5\n": "line 3 has 1 cells",
    "# m w\n0.5 2\n# pt w\n1.5 3\n": "line 3 is a second header, unlike",
    "# run m w\n# m and w\n1 0.5 2\n": "lines 1 and 2 could each be the header",
    "run m w\n# w of m\n1 0.5 2\n": "lines 1 and 2 could each be",
    "m,w\n0.5,2\n########,3\n": "line 3 starts with #",
    "lumi,139\n\nmm,ww\n0.5,2\n": "did you mean '(mm|ww)'",
    "m,w\n0,5,2\n": "line 2 has 3 cells",
    'm,w,note\n0.5,2,"a\n1.5,3,b\n1.5,4,c"\n': "line 2 opens a quote",
    "id,m,w\n#1,0.5,2\n": "line 2 starts with #",
    "m,w\nGeV,1\n0.5,2\n": "'m' in line 2 is no number .it holds 'GeV'",
    "m;w\n0,5;1.234\n": "'w' in line 2 has a point that may group thousands",
    "m,w,m\n0.5,2,1\n": "'m' more than once",
    "Run 2\nm,weigth,ww\n0.5,2,1\n": "no column 'w'; did you mean 'ww'",
    ROWS: "no column 'm'",
    "": "no header",
    "m,w\n0.5,2\né,1\n".encode("latin-1"): "not in UTF-8",
}


@pytest.mark.parametrize("content", REFUSED, ids=REFUSED.values())
def test_what_is_ambiguous_is_refused_with_its_line(read, content):
    with pytest.raises(HepfitError, match=REFUSED[content]):
        read(content)


def test_text_is_compared_without_quotes_that_first_appear_late(read):
    assert read("m,kind\n" + "0.5,a\n" * 30_000 + '1.5,"b"\n' * 10, weight=1, cut='kind == "b"') == [0, 10]


def test_event_numbers_are_not_rounded(read):
    rows = "".join(f"0.5,{2**53 + i}\n" for i in range(100))
    assert read(f"m,event\n{rows}", weight=1, cut="event % 2 == 1") == [50, 0]
    with pytest.raises(HepfitError, match="line 2 is too large to be kept exactly"):
        read(f"m,event\n{rows}0.5,\n", weight=1, cut="event % 2 == 1")


@pytest.mark.parametrize("seed", range(60))
def test_random_files_give_the_sum_of_their_rows(read, seed, monkeypatch):
    """In blocks of a few lines, so that every kind of line comes to lie at a block's end."""
    rng = random.Random(seed)
    monkeypatch.setattr(text_tables, "BLOCK", rng.choice([1, 30, 10_000]))
    separator = rng.choice([",", ", ", ";", "\t", " ", "   ", "|"])
    names = rng.sample(["m", "w", "note", "n"], 4)
    header = rng.choice(["", "# ", "#"]) + separator.join(names)
    lines, sums = [*rng.sample(["Events", "# m w", "", "taken in 2018"], rng.randint(0, 2)), header], [0, 0]
    for _ in range(rng.randint(1, 30)):
        row = {"m": rng.choice([0.5, 1.5]), "w": rng.randint(1, 40) / 4, "n": 3, "note": rng.choice(["a", "m", "it's"])}
        sums[int(row["m"])] += row["w"]
        line = separator.join(str(row[name]) for name in names)
        lines.append(line.replace(".", ",") if separator == ";" else line)
        lines += rng.choices([[], [""], ["# a remark, 2"], [header]], [10, 1, 1, 1])[0]
    assert read(rng.choice(["\n", "\r\n"]).join(lines)) == sums


@pytest.mark.parametrize("cut", ["! veto", "!veto", "!(veto)"])
def test_an_exclamation_mark_in_yaml_is_not_lost(tmp_path, cut):
    (tmp_path / "events.csv").write_text("m,veto\n1,0\n1,0\n1,0\n1,1\n")
    config = "variable: m\nbins: [1, 0, 2]\ncut: {}\nbackground: {{files: events.csv}}\n"
    (tmp_path / "c.yaml").write_text(config.format(cut))
    with pytest.raises(HepfitError, match=r"line 3: YAML takes a leading ! for a tag.*quotes"):
        hepfit.load(tmp_path / "c.yaml")
    (tmp_path / "c.yaml").write_text(config.format(f'"{cut}"'))
    assert hepfit.load(tmp_path / "c.yaml").likelihood.expected({})["main"].tolist() == [3]
