import numpy as np
import pytest

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.queries import read_queries, write_queries
from mer_tracker_ros.messages import Query

CLEAN = "id,t,x,y,z\n7,1767225600.100000001,-0.25,1.5,2\n8,1767225601,0.5,0,1e-3\n"
EXPECTED = [Query(7, 1767225600100000001, (-0.25, 1.5, 2)), Query(8, 1767225601000000000, (0.5, 0, 0.001))]


def read(tmp_path, text):
    (tmp_path / "queries.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_queries(tmp_path / "queries.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.upper().replace(",", " , "),
        "Take 3, second try\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
        "# " + CLEAN + "#9,1,2,3,4\n",
        CLEAN.replace("t,x", "t [s],x (m)"),
        CLEAN.replace("z\n", "z\n,s,m,m,m\n"),
        CLEAN.replace("\n8", "\nid,t,x,y,z\n8.0"),
        CLEAN.replace("1767225600.100000001", '"1,767,225,600.100000001"').replace("-0", "\N{MINUS SIGN}0"),
        "note,z,y,x,t,id\nleft,2,1.5,-0.25,1767225600.100000001,7\n,0.001,0,.5,1767225601,8",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "7,1,0,0,0", "line 4: id 7 is already on line 2"),
        (CLEAN + "1.5,1,0,0,0", "line 4: id is '1.5', not a whole number"),
        (CLEAN + '"1,000",1,0,0,0', "line 4: id is '1,000'"),
        (CLEAN + "#REF!,1,0,0,0", "line 4: id is '#REF!'"),
        (CLEAN + "9,1,0,nan,0", "line 4: y is 'nan'"),
        (CLEAN + "9,1,0,0", "line 4: z is empty"),
        (CLEAN + "9,1,0,5,0,5,0,5", "line 4: 8 cells under 5 columns; decimal commas"),
        (CLEAN + '9,1,"1,234",0,0', "line 4: both .* and 1,234 occur"),
        (CLEAN + "9,1767225600100000000,0,0,0", "line 4: .*too large for a time in seconds"),
        (CLEAN.replace("z\n", "z\n,s,mm,mm,mm\n"), "line 2"),
        (CLEAN.replace("x", "x (mm)"), "header line"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("id,t,x,y,z,x\n", "two columns named x"),
        ("id,t,x,y,z\n", "no queries"),
        ("id,t,x,y,z,camera,u,v\n1,0,1,2,3,a,4,5", "line 2: fill in either"),
    ],
)
def test_a_faulty_table_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_written_queries_read_back_exactly(tmp_path):
    random = np.random.default_rng(0)
    queries = [
        Query(n, int(random.integers(2**62)), tuple(random.normal(size=3 - n % 2)), "left, top" if n % 2 else None)
        for n in range(50)
    ]
    for some in (queries, queries[::2], queries[1::2]):
        write_queries(tmp_path / "queries.csv", some)
        assert read_queries(tmp_path / "queries.csv") == some


def test_a_camera_name_is_not_written_as_a_formula(tmp_path):
    queries = [Query(1, 5, (2.0, 3.0), "=1+1")]
    write_queries(tmp_path / "q.csv", queries)
    assert ",'=1+1," in (tmp_path / "q.csv").read_text()
    assert read_queries(tmp_path / "q.csv") == queries


def test_damaged_tables_raise_only_input_errors(tmp_path):
    random, refused = np.random.default_rng(0), 0
    for _ in range(300):
        data = np.frombuffer(CLEAN.encode(), np.uint8).copy()
        data[random.integers(len(data), size=2)] = random.choice(list(b'\0\n\r",;.e9-\xff '), 2)
        try:
            assert all(np.isfinite(query.position).all() for query in read(tmp_path, data.tobytes()))
        except InputError:
            refused += 1
    assert refused > 100
