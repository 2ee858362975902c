"""A CSV file as people save it gives the clean file's numbers, or an error that names the cure."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import evdist

ROWS = [[1.5, -20.25], [2.0, 3e-3], [1234.5, 7.0], [0.25, 8.5]]
HEAD, BODY = "x,é\n", "1.5,-20.25\n2,3e-3\n1234.5,7\n.25,+8.5\n"
CLEAN = HEAD + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FIT = "--method fcm --clusters 2 --set n_init=1 --set beta=2"


def write(text):
    Path("in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())


def beside(name, *cells):
    return "\n".join(map(",".join, zip(CLEAN.splitlines(), [name, *cells], strict=True)))


@pytest.fixture
def reads_as_clean(run):
    model = evdist.FCM(2, beta=2, init=[[0, 0], [9, 9]]).fit([[0.0, 0.0], [9.0, 9.0]])
    evdist.save(model, "model")

    def check(flags=""):
        printed = run(f"predict model in.csv out.parquet {flags}")
        found, expected = pd.read_parquet("out.parquet"), model.predict_mass(ROWS).to_frame()
        np.testing.assert_allclose(found["belief"], expected["belief"], rtol=1e-12)
        return printed.out

    return check


@pytest.mark.parametrize(
    ("text", "n_empty"),
    [
        (CLEAN.strip(), 0),
        ("\ufeff" + CLEAN, 0),
        (CLEAN.replace("\n", "\r\n"), 0),
        (CLEAN.replace("\n", "\r"), 0),
        (CLEAN.replace(",", " , "), 0),
        ('"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"', 0),
        (CLEAN.replace("\n", ",\n"), 0),
        ("\n" + CLEAN.replace("\n", "\n\n"), 6),
        (",\n" + HEAD + ",,,\n  \n" + BODY + ",\n", 4),
    ],
)
def test_forms_that_need_no_flag(text, n_empty, reads_as_clean):
    write(text)
    printed = reads_as_clean()
    assert "Columns: 'x', 'é'\n" in printed
    assert (f"Empty rows skipped: {n_empty}\n" in printed) == bool(n_empty)


@pytest.mark.parametrize(
    ("text", "how"),
    [
        (EUROPEAN, "fields separated by ';', decimal commas"),
        (CLEAN.replace(",", ";"), "fields separated by ';'"),
        (CLEAN.replace(",", "\t"), "fields separated by tabs"),
        (CLEAN.replace(",", "|"), "fields separated by '|'"),
        ('"x";"é"\n' + BODY.replace(",", ";"), "fields separated by ';'"),
        ('"' + EUROPEAN.strip().replace(";", '","').replace("\n", '"\n"') + '"', "decimal commas"),
        ("sep=;\n" + EUROPEAN, "fields separated by ';', decimal commas, 1 line(s) at the top"),
        ("Survey 2024\n\n" + CLEAN, "2 line(s) at the top skipped"),
        ("Survey,\n,\n" + CLEAN, "2 line(s) at the top skipped"),
        ("Survey, by Ann\n" + EUROPEAN, "fields separated by ';', decimal commas, 1 line(s)"),
        ('"A long\ntitle; truly"\n' + CLEAN, "2 line(s) at the top skipped"),
        (pd.DataFrame(ROWS, columns=["x", "é"]).to_csv(), "the unnamed index left out"),
        (pd.DataFrame(ROWS, [[*"abcd"], [4, 3, 2, 1]], ["x", "é"]).to_csv(), "the unnamed index"),
    ],
)
def test_the_summary_says_how_a_file_was_read(text, how, reads_as_clean):
    write(text)
    assert f"Columns: 'x', 'é'\nRead with: {how}" in reads_as_clean()


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (pd.DataFrame(ROWS).to_csv(), ""),
        (CLEAN, "--columns X,É"),
        (beside("Note", "a" * 200_000, '"b;c"', "", "d"), "--keep note"),
        (beside("tags", "a;b", "c;d", "e;f", "g;h"), "--keep tags"),
        (beside("lat;lon", "1;2", "3;4", "5;6", "7;8"), "--columns x,é"),
        ("Title\nNa,K\n" + BODY, ""),
        ("Title\n2020,b\n" + BODY, "--header"),
        ("sep=;\n" + EUROPEAN, "--skip-lines 1 --delimiter ';' --decimal ,"),
        (pd.DataFrame(ROWS)[[1, 0]].to_csv(index=False), "--header"),
    ],
    ids=range(9),
)
def test_more_ordinary_files(text, flags, reads_as_clean):
    write(text)
    reads_as_clean(flags)


def test_small_counts_that_add_up_are_no_totals(run):
    write("x,y\n" + "".join(f"{count},{row}\n" for row, count in enumerate("01001002")))
    assert "8 rows" in run(f"cluster in.csv out.csv {FIT}").out


@pytest.mark.parametrize(
    ("text", "cause", "flags"),
    [
        (CLEAN.replace("1234.5", '"1234,5"').replace("1.5", '"1,5"'), "'.25'", None),
        ("Survey, by Ann\n" + CLEAN, "header", "--skip-lines 1"),
        (BODY, "the number 1.5", "--no-header"),
        ("2019,2020\n" + BODY, "the number 2019", "--header"),
        (CLEAN + "1238.3,0\n", "'x' holds the sum", "--totals"),
        (CLEAN.encode("cp1252"), "not text in utf-8", "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "not text in utf-8", "--encoding utf-16"),
        (beside("who", "Ann", '"B,\nC"', "", "4"), "column 'who' holds 'Ann'", "--columns x,é"),
        (beside("who", "1", "2", "3", "D"), "row 5", "--keep who"),
        (beside("", "1", "2", "3", "4"), "Column 3 of INPUT has no name", "--columns x,é"),
    ],
)
def test_forms_that_name_their_flag(text, cause, flags, refused, reads_as_clean):
    write(text)
    message = refused(f"cluster in.csv out.csv {FIT}")
    assert cause in message
    assert (flags or "--decimal").split()[0] in message
    if flags:
        reads_as_clean(flags)


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (CLEAN + "  \n5\n", "", "Row 7 of INPUT has 1 field(s), but row 1 has 2"),
        (CLEAN + "5,6,7\n", "--columns x", "Row 6 of INPUT has 3"),
        (HEAD + BODY.replace("\n", ",9\n"), "", "Row 2 of INPUT has 3"),
        (CLEAN + " \n\n5,\n", "", "In row 8 of INPUT, column 'é' has a missing value"),
        (CLEAN + "NaN,1\n", "", "column 'x' has a missing value"),
        (CLEAN + "1e999,1\n", "", "'1e999'"),
        (CLEAN + "0x10,1\n", "", "'0x10'"),
        (CLEAN + CLEAN, "", "row 6"),
        (CLEAN + '"1,234.5",1\n', "", "separators of thousands"),
        (EUROPEAN + "1.234;5\n", "--delimiter ';' --decimal ,", "'1.234'"),
        (EUROPEAN, "--decimal .", "--decimal"),
        (EUROPEAN, "--delimiter ,", "--delimiter"),
        ("x;y\n1,234;5\n2,500;7\n", "", "1,234. Pass --decimal ,"),
        ("x;y\n1.234;5\n2.500;7\n", "", "1.234. Pass --decimal ."),
        ("x,y\nNA,NA\n" + BODY, "", "row 2 of INPUT, column 'x' has a missing value"),
        (",,x\n1,-2,3\n-4,5,6\n", "", "Column 1 of INPUT has no name"),
        ("a\n1\n2\n3\n9\n8\n9\n32\n", "", "--totals"),
        (",x\n" + BODY, "", "Column 1 of INPUT has no name"),
        ("a,b\n1,2\n3,1\n2,2\n6,5\n", "", "--totals"),
        ("a\n" + "0\n1\n" * 12 + "12\n", "", "--totals"),
        ("x\n1,5\n2,5\n", "", "--decimal ,"),
        ("x,x\n" + BODY, "", "several columns called 'x'"),
        (beside("who", "A", '"B', "C", "D"), "--keep who", "Row 3 of INPUT opens a quote"),
        (beside("who", '"A', "B", 'C"', "D"), "--columns x", "Row 2 of INPUT opens a quote"),
        ("Survey,\n" + CLEAN, "--skip-lines 0", "--skip-lines"),
        (CLEAN, "--skip-lines 9", "no rows"),
        (HEAD, "", "no rows"),
        ("", "", "no rows"),
    ],
)
def test_what_is_never_guessed(text, flags, cause, refused):
    write(text)
    assert cause in refused(f"cluster in.csv out.csv {FIT} {flags}")


def test_a_last_row_that_only_looks_like_totals(run):
    write("x\n100\n200\n300\n600\n")
    assert "4 rows" in run(f"cluster in.csv out.csv {FIT} --no-totals").out


def test_a_file_of_many_batches(run, refused, frame, monkeypatch):
    monkeypatch.setattr("evdist.cli.text.BATCH_CELLS", 100)
    frame["name"] = [f"{row:04}" if row % 9 else f"{row}\n,b" for row in range(300)]
    text = frame[:100].to_csv(index=False) + " \n\n" + frame[100:].to_csv(index=False, header=False)
    write(text)
    run(f"cluster in.csv out.parquet {FIT} --columns x,y --keep name,y")
    found = pd.read_parquet("out.parquet")
    assert found[["name", "y"]].to_numpy().tolist() == frame[["name", "y"]].to_numpy().tolist()
    write(text + f"0,{frame['y'].sum():.0f},Total\n")
    assert "--totals" in refused("cluster in.csv o.csv --keep name")
    write(text + "1,2 m,a\n")
    assert "In row 304 of INPUT, column 'y' holds '2 m'" in refused(
        "cluster in.csv o.csv --keep name"
    )
