"""HTTP on httpx, with a pool of connections that threads can share."""

from collections.abc import Mapping

import httpx

from registry.client import http
from registry.client.http import Response


class HttpxTransport:
    def __init__(self, url: str) -> None:
        self._url = url
        self._client = httpx.Client(
            base_url=url,
            proxy=http.proxy_for(url),
            # Loading the authorities is slow, and plain HTTP has no use for them.
            verify=http.tls_context() if url.startswith("https:") else False,
            trust_env=False,
            headers={"Accept-Encoding": "identity"},
        )

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        timeout = httpx.Timeout(http.timeout_for(method), connect=http.CONNECT_TIMEOUT)
        try:
            with self._client.stream(
                method, target, headers=headers, content=body, timeout=timeout
            ) as response:
                data = bytearray()
                for chunk in response.iter_raw():
                    data += chunk
                    if len(data) > http.MAX_RESPONSE_BYTES:
                        raise http.unreachable(self._url, "its answer is too large")
                return Response(response.status_code, bytes(data))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise http.unreachable(self._url, str(error) or type(error).__name__) from error

    def close(self) -> None:
        self._client.close()
