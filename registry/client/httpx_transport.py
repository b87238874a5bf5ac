"""HTTP on httpx, with a pool of connections that threads can share."""

from collections.abc import Mapping

import httpx

from registry.client import http
from registry.client.http import Response
from registry.client.proxies import proxy_for


class HttpxTransport:
    def __init__(self, url: str) -> None:
        self._url = url
        self._proxy = proxy_for(url)
        #: The last is in use. Another thread may still be on an earlier one.
        self._clients = [self._new_client(self._proxy)]

    def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        try:
            was_direct = self._proxy is None
            try:
                return self._exchange(method, target, headers, body)
            except httpx.ConnectError:
                if not was_direct or not (proxy := http.way_out_of_sandbox(self._url)):
                    raise
            self._clients.append(self._new_client(proxy))
            self._proxy = proxy
            return self._exchange(method, target, headers, body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
            raise http.unreachable(self._url, cause, self._proxy) from error

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def _new_client(self, proxy: str | None) -> httpx.Client:
        return httpx.Client(
            base_url=self._url,
            proxy=proxy,
            # Loading the authorities is slow, and plain HTTP has no use for them.
            verify=http.tls_context() if self._url.startswith("https:") else False,
            trust_env=False,
            headers={"Accept-Encoding": "identity"},
        )

    def _exchange(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        timeout = httpx.Timeout(http.timeout_for(method), connect=http.CONNECT_TIMEOUT)
        with self._clients[-1].stream(
            method, target, headers=headers, content=body, timeout=timeout
        ) as response:
            data = bytearray()
            for chunk in response.iter_raw():
                data += chunk
                if len(data) > http.MAX_RESPONSE_BYTES:
                    raise http.unreachable(self._url, "its answer is too large")
            return Response(response.status_code, bytes(data), response.headers.get("Location"))
