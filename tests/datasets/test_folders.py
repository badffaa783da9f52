from trialkit.values.convert import convert


def test_each_file_is_a_case(data):
    files = {"a.txt": "one\r\n", "sub/b.json": '{"q": 1}', "c.yaml": "id: own\n", "d.png": b"\x89PNG", ".DS_Store": "x"}
    for name, content in files.items():
        data.write(f"set/{name}", content)
    (data.folder / "set/sub/loop").symlink_to("..")
    text, own, image, record = data.fields("set")
    assert text == {"id": "a.txt", "name": "a.txt", "text": "one\n"}
    assert (own, record) == ({"id": "own"}, {"id": "sub/b.json", "q": 1})
    assert convert(image["data"], bytes) == b"\x89PNG"


def test_the_digest_follows_the_content_and_not_the_place(data):
    for name, content in {"here/a.txt": "x", "there/a.txt": "x", "edited/a.txt": "y"}.items():
        data.write(name, content)
    assert data.cases("here") == data.cases(data.folder / "there")
    assert data.cases("here")[0].digest != data.cases("edited")[0].digest


def test_faults_name_the_file(data):
    data.write("set/a.json", "{\n'q'}")
    assert "set/a.json:2" in data.error("set")
    data.write("other/a.txt", b"\xe9")
    assert "other/a.txt:1: this is not UTF-8" in data.error("other")
