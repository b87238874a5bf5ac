import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.errors import InputError
from registry.lab.bench.cases import Case, Criterion, Rules, Task, Verification, read_cases

CLEAN = 'id,category,input,expected\n007,euro,"1.234,50 €",1234.50\nb,,"  two\nlines ",\n'
CASES = (Case("007", "euro", "1.234,50 €", "1234.50"), Case("b", "", "  two\nlines ", ""))
TASK = """\
id: TT-001
title: Totals lose their cents
category: bug-fix
repo: {url: ../shop, commit: 0123456, setup_commands: [true]}
issue:
  description: |
    Keep the cents.
verification:
  test_commands: [make test]
  lint_commands:
  partial_credit:
    - {criterion: It builds, points: 40, check: make}
constraints: {timeout_seconds: 600, max_iterations: 9}
"""
OBJECTS = [dict(zip(case._fields[:4], case, strict=False)) for case in CASES]


def refusal_of(path):
    with pytest.raises(InputError) as refusal:
        read_cases(path, lambda warning: None)
    assert refusal.value.code == "bad_cases"
    return refusal.value.message


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        'sep=;\n"Amounts, May";;;\n\n ID ;Category;INPUT;Expected output;Notes;\n'
        '007;euro;1.234,50 €;1234.50;the answer is 1234.50;\n;;;;;\nb;;"  two\nlines ";\n',
        "\n".join(json.dumps(row) for row in OBJECTS),
        json.dumps(OBJECTS, indent=2),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_cases(saved, content):
    assert read_cases(saved("cases.txt", content)) == CASES


def test_any_input_stays_the_text_that_was_typed(saved):
    @given(st.lists(st.text("a0.,;|\t\n \"'=é\u2028\x0c"), min_size=1), st.sampled_from(",;\t|"))
    def check(inputs, delimiter):
        out = io.StringIO()
        csv.writer(out, delimiter=delimiter).writerows([("id", "input"), *enumerate(inputs)])
        assert [case.input for case in read_cases(saved("cases.csv", out.getvalue()))] == inputs

    check()


def test_only_input_columns_reach_an_arm(saved):
    path = saved("cases.csv", "id,Input.Text,input.locale,answer,expected.cents\n1,5,de,500,500")
    case, warnings = Case("1", "", {"Text": "5", "locale": "de"}, {"cents": "500"}), []
    assert read_cases(path, warnings.append) == (case,)
    assert "not read: 'answer'" in warnings[0]


def test_a_category_is_the_same_in_any_letter_case(saved):
    path = saved("cases.csv", "id,input,category\n1,a,Euro\n2,b,euro ")
    assert [case.category for case in read_cases(path)] == ["Euro", "Euro"]


def test_json_lines_keep_their_types(saved):
    path = saved("cases.jsonl", '{"id": 1, "input": {"Text": [1.5]}, "expected": false}')
    assert read_cases(path) == (Case("1", "", {"Text": [1.5]}, False),)


def test_windows_1252_is_read(saved):
    assert read_cases(saved("cases.csv", CLEAN.encode("cp1252")), [].append) == CASES


@pytest.mark.parametrize(
    ("word", "encoding", "read_as"),
    [("café", "cp1252", "café"), ("привет", "cp1251", "ïðèâåò"), ("café", "mac_roman", "cafŽ")],
)
def test_windows_1252_is_never_guessed_silently(saved, word, encoding, read_as):
    path, warnings = saved("cases.csv", f"id,input\n1,{word}".encode(encoding)), []
    read_cases(path, warnings.append)
    assert f"line 2 has '1,{read_as}'" in warnings[0]
    with pytest.raises(InputError, match="line 2 is not valid UTF-8"):
        read_cases(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "has no rows"),
        ("id,input\n,\n", "has no rows"),
        (b"PK\x03\x04", "is a workbook"),
        (b"id,input\n1,\x81", "line 2 is not valid UTF-8"),
        ("id,input\n1,é\n".encode() + b"2,\xe9", "line 3 is not valid UTF-8"),
        ("id,question\n1,a", "line 1: the header lacks input. It has 'id', 'question'"),
        ("id,input,Input\n1,a,b", "line 1: more than one column gives input"),
        ("id,input,input.a\n1,a,b", "line 1: more than one column gives input"),
        ("id,input,expeced\n1,a,b", "line 1: 'expeced' is not a known column"),
        ("1,a\nid,input\n2,b", "line 1: this looks like a row above the header"),
        ('id,input\n1,"a\nb"\n2,1,50', "line 4: there are 3 cells"),
        ('id,input\n1,"a\n2,b', "line 2: a quoted cell does not end"),
        ("id,input\n1,a\nTotal", "line 3: the row ends before its input"),
        ("id,input\n1,a\nTotal,9", "line 3: the last row, 'Total', looks like a summary"),
        ("id,input\n1,a\n1 ,b", "line 3: the id '1' is already used at"),
        ('id,input\n"a\nb",c', "line 2: id must be one line"),
        ('{"id": 1, "input": 1}\n{"id": 2}', "line 2: input is missing"),
        ('{"id": 1, "input": 1}\n[1]', "line 2: this is not a JSON object"),
        ('{"id": 1, "input": 1}\n{"id": 2,', "line 2 is not valid JSON"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(saved, content, words):
    assert words in refusal_of(saved("cases.csv", content))


def test_a_missing_file_and_an_empty_folder(tmp_path):
    assert "Cannot read" in refusal_of(tmp_path / "absent.csv")
    (tmp_path / "tasks").mkdir()
    assert "holds no task" in refusal_of(tmp_path / "tasks")


def test_a_folder_of_coding_tasks(saved):
    saved("tasks/b/second.yml", TASK.replace("001", "002"))
    saved("tasks/_template.yaml", "not: a task")
    folder = saved("tasks/a.yaml", TASK).parent
    first, second = read_cases(folder)
    checks = Verification(("make test",), partial_credit=(Criterion("It builds", 40, "make"),))
    task = Task("../shop", "0123456", ("true",), checks, timeout_seconds=600)
    rules = Rules(max_iterations=9)
    assert first == Case("TT-001", "bug-fix", "Keep the cents.\n", None, task, rules, folder)
    assert second.id == "TT-002"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("0123456", "main", "repo.commit must be a commit's hash"),
        ("../shop", "--help", "repo.url must be"),
        ("test_commands", "tests_commands", "tests_commands is not a known key"),
        ("verification:", "verification:\n  protected: [../x]", "protected cannot hold '../x'"),
        ("title:", "allowed_edit_paths: [/etc]\ntitle:", "allowed_edit_paths cannot hold '/etc'"),
        ("title:", "solution: ' '\ntitle:", "solution is empty"),
        ("max_iterations: 9", "max_input_tokens: 5k", "max_input_tokens must be a whole number"),
        ("points: 40", "points: 0", "points must be a whole number above 0"),
        ("title:", "id:", "line 2: this is not valid YAML: a key is given twice"),
        ("  description", "\tdescription", "line 6: this is not valid YAML"),
        ("Totals lose their cents", "!!python/name:len ''", "line 2: this is not valid YAML"),
        (TASK[TASK.index("verification") :], "", "verification has nothing that could fail"),
        (TASK, "- a list", "must be a table"),
    ],
)
def test_a_bad_task_is_refused(saved, old, new, words):
    assert words in refusal_of(saved("task.yaml", TASK.replace(old, new)))
