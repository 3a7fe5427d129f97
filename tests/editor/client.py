"""pygls's client, talking to `relaylite lsp` over its standard streams, without `await`."""

import asyncio
import sys

from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient

URI = "file:///model.rly"
_PATIENCE = 60  # seconds


class Editor:
    """Has one document open."""

    def __init__(self, encoding="utf-16", flags=()):
        self.loop, self.version = asyncio.new_event_loop(), 0
        self.published = asyncio.Queue()
        self.client = LanguageClient("tests", "1")
        self.client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
            lambda params: self.published.put_nowait(params)
        )
        self._wait(self.client.start_io, sys.executable, "-m", "relaylite", "lsp", *flags)
        general = lsp.GeneralClientCapabilities(position_encodings=[encoding])
        hello = lsp.InitializeParams(lsp.ClientCapabilities(general=general))
        self._wait(self.client.initialize_async, hello)
        self._tell(self.client.initialized, lsp.InitializedParams())

    def write(self, *texts):
        """Give the document each text in turn, and return the diagnostics of the last."""
        for text in texts:
            self.version += 1
            if self.version == 1:
                item = lsp.TextDocumentItem(URI, "relay", 1, text)
                self._tell(self.client.text_document_did_open, lsp.DidOpenTextDocumentParams(item))
            else:
                change = lsp.DidChangeTextDocumentParams(
                    lsp.VersionedTextDocumentIdentifier(version=self.version, uri=URI),
                    [lsp.TextDocumentContentChangeWholeDocument(text)],
                )
                self._tell(self.client.text_document_did_change, change)
        while (found := self._wait(self.published.get)).version != self.version:
            pass
        return list(found.diagnostics)

    def ask(self, request, params_class, **params):
        params = params_class(text_document=lsp.TextDocumentIdentifier(URI), **params)
        return self._wait(getattr(self.client, f"text_document_{request}_async"), params)

    def resolve(self, item):
        return self._wait(self.client.completion_item_resolve_async, item)

    def close(self):
        self._wait(self.client.shutdown_async, None)
        self._tell(self.client.exit, None)
        self._wait(self.client.stop)
        self.loop.close()

    def _tell(self, notify, params):
        async def send():
            notify(params)

        self._wait(send)

    def _wait(self, start, *args):
        async def finish():
            return await asyncio.wait_for(start(*args), _PATIENCE)

        return self.loop.run_until_complete(finish())
