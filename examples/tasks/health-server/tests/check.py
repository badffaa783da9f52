from http.client import HTTPConnection


def get(path):
    connection = HTTPConnection("127.0.0.1", 8123, timeout=10)
    connection.request("GET", path)
    response = connection.getresponse()
    return response.status, response.read().strip()


assert get("/health") == (200, b"ok")
assert get("/missing")[0] == 404
