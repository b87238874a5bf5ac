import pytest

from registry.errors import InputError
from registry.lab.bench.results.recorded import compare_files, comparison_json

CLEAN = "case,arm,score\né,A,0.5\né,B,0.75\nb,A,0.125\nb,B,1\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
B_ROW = '{"case": 1, "arm": "B", "score": 1}'


@pytest.fixture
def compare(saved):
    return lambda text, *arms: comparison_json(compare_files([saved("r.csv", text)], *arms or "AB"))


@pytest.mark.parametrize(
    "text",
    [
        EUROPEAN,
        f"sep=;\nResults of May;;\n;;\n{EUROPEAN};;\n".replace("\n", "\r\n").encode("utf-8-sig"),
        EUROPEAN.replace(";", "\t").encode("utf-16"),
        CLEAN.replace("case,arm,score", "Case ID,ARM,Score\xa0").replace(",", ", "),
        CLEAN.replace("0.5", '"0,5"').replace(",1\n", ",TRUE\n").replace("é,B", "e\u0301 ,B"),
        "case,arm,score\né,A,50%\né,B,75 %\nb,A,12.5%\nb,B,100%\n",
        CLEAN.replace("b,A", "case,arm,score\nb,A"),
        '{"Case": "é", "arm": "A", "score": "0,5"}\n\n{"case": "é", "arm": "B", "score": 0.75}\n'
        '{"case": "b", "arm": "A", "score": 1.25e-1}\n{"case": "b", "arm": "B", "score": true}',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(compare, text):
    assert compare(text) == compare(CLEAN)
    assert compare(text)["by_case"] == {"é": 0.25, "b": 0.875}


@pytest.mark.parametrize(
    ("first", "second", "lift"),
    [
        ("0,5", "1,250", 0.75),
        ("0.5", "1.250", 0.75),
        ("1.000,5", "1 002,5", 2),
        ("1.000,5", "1.002", 1.5),
        ("1,000.5", "1'002.5", 2),
        ("\u22122,5", "1E+1", 12.5),
    ],
)
def test_other_rows_settle_what_a_mark_means(compare, first, second, lift):
    assert compare(f"case;arm;score\n1;A;{first}\n1;B;{second}")["lift"] == lift


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("case;arm;score\n1;A;3\n1;B;1,250", "line 3: in score '1,250', ',' may mark"),
        ("case;arm;score\n1;A;3\n1;B;1.250", "line 3: in score '1.250'"),
        ("case;arm;score\n1;A;0,5\n1;B;1.250", "line 3: in score '1.250'"),
        ('case,arm,score\n1,A,3\n1,B,"1,250"', "line 3: in score '1,250'"),
        ("case,arm,score\n1,A,0,5", "line 2: there are 4 cells"),
        ("case,arm,score\n1,A,50%\n1,B,60", "line 3: score is '60', and other rows"),
        ("case,arm,score\n1,A,1\n1,B,NaN", "line 3: score is empty or not a number"),
        ("case,arm,score\n1,A,1\n1,B,", "line 3: score is empty"),
        ("case,arm,score,outcome\n1,A,70,\n1,B,NaN,passed", "line 3: score is empty"),
        ("case,arm,score\n1,A,1\n1,B,inf", "line 3: score is 'inf'"),
        ("case,arm,score\n1,A,1\n1,B,1e999", "line 3: score is too large"),
        ("case,arm,score\n1,A,1\n1,B,1_0", "line 3: score is '1_0'"),
        ('{"case": 1, "arm": "A", "score": NaN}\n' + B_ROW, "line 1: score is empty"),
        ('{"case": 1, "arm": "A"}\n' + B_ROW, "line 1: score is empty"),
        ('{"case": 1, "arm": "A", "points": 1, "outcome": "passed"}', "line 1: score is missing"),
        ("case,arm,score,outcome\n1,A,-3,\n1,B,,timeout", "line 3: score is empty"),
        ("case,arm,score\n1,A,1\n,B,1", "line 3: case is empty"),
        ("case,arm,score\n1,A,1\n1,B,1\n1,b,0", "line 4: the arm 'b' differs from 'B'"),
        ("case,arm,score,outcome\n1,A,1,\n1,B,0,crashed", "line 3: 'crashed' is not an outcome"),
        ("case,arm,score,outcom\n1,A,1,", "line 1: 'outcom' is not a known column"),
        ("Title\ncase,arm,points\n1,A,1", "line 2: the header lacks score"),
    ],
)
def test_what_is_unclear_is_refused_with_its_line(compare, text, words):
    with pytest.raises(InputError) as refusal:
        compare(text)
    assert refusal.value.code == "bad_results"
    assert words in refusal.value.message


def test_a_legacy_encoding_is_read_with_a_note(compare):
    result = compare(CLEAN.encode("cp1252"))
    assert result["by_case"] == {"é": 0.25, "b": 0.875}
    assert "Windows-1252: line 2" in result["notes"][1]


@pytest.mark.parametrize(("arms", "code"), [("AC", "unknown_arm"), ("Aa", "bad_usage")])
def test_the_arms_must_be_two_of_the_files(compare, arms, code):
    with pytest.raises(InputError) as refusal:
        compare(CLEAN, *arms)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("2,A,1,1", "Missing rows: 2 on B. To leave out such cases, give --paired-only."),
        ("1,B,1,0", "Conflicting rows: 1 on B, at line 3 and line 4."),
    ],
)
def test_unpaired_or_conflicting_rows_are_invalid(compare, rows, problem):
    result = compare(f"case,arm,repeat,score\n1,A,1,0\n1,B,1,1\n{rows}")
    assert (result["conclusion"], result["lift"], result["problems"]) == (
        "invalid",
        None,
        [problem],
    )


def test_duplicates_and_retries_count_once(compare):
    rows = "1,A,1,0,\n1,A,2,0,\n1,B,1,0,Provider error\n1,B,1,1,\n1,B,1.0,1,\n1,B,2,0.5,\n"
    result = compare(f"case,arm,repeat,score,outcome\n{rows}")
    assert (result["cases"], result["lift"], result["bounds"]) == (1, 0.75, None)
    assert "count once: 1" in result["notes"][1]


def test_rows_without_a_repeat_are_averaged_with_a_note(compare):
    result = compare("case,arm,score\n1,A,0\n1,B,1\n1,B,1\n1,B,0")
    assert (result["cases"], result["lift"]) == (1, pytest.approx(2 / 3))
    assert "averaged as repeats: 1 on B" in result["notes"][1]


def test_outcomes_imply_scores_and_other_arms_are_named(compare):
    result = compare("case,arm,score,outcome\n1,A,,timeout\n1,B,,passed\n1,B.,junk,")
    assert (result["lift"], result["arms"][1]["pass_rate"]) == (1, 1)
    assert result["notes"][1].endswith(": B..")


@pytest.mark.parametrize("score", ["", ', "score": NaN', ', "score": null'])
def test_a_failure_needs_no_score_in_json(compare, score):
    failure = f'{{"case": "a \\" NaN", "arm": "A", "outcome": "provider_error"{score}}}'
    rows = [failure, B_ROW.replace("1,", '"a \\" NaN",')]
    for text in ("\n".join(rows), f"[{','.join(rows)}]"):
        result = compare(text)
        assert (result["by_case"], result["arms"][0]["unscored"]) == ({'a " NaN': None}, 1)


def test_a_timeout_without_a_score_is_zero_among_graded_scores(compare):
    assert compare("case,arm,score,outcome\n1,A,0.7,\n1,B,,timeout")["lift"] == -0.7


def test_a_column_that_is_not_read_is_named_since_it_may_mark_failures(compare):
    result = compare("case,arm,score,status\n1,A,1,ok\n1,B,0,provider_error")
    assert "not read: 'status'" in result["notes"][1]


def test_a_lost_repeat_is_pointed_out(compare):
    result = compare("case,arm,repeat,score\n1,A,1,0\n1,B,1,1\n1,B,2,1\n2,A,1,0\n2,B,1,1")
    assert result["notes"][1].endswith(": 2 on B.")


def test_a_failures_zero_is_no_score_and_bounds_use_the_files_range(compare):
    result = compare("case,arm,score,outcome\n1,A,40,\n1,B,90,\n2,A,50,\n2,B,0,provider_error")
    assert (result["cases"], result["lift"], result["arms"][1]["unscored"]) == (1, 50, 1)
    assert [result["bounds"][side]["lift"] for side in ("worst", "best")] == [0, 45]
    assert result["arms"][1]["pass_rate"] is None
