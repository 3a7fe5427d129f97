"""The Language Server Protocol, on pygls."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from relaylite.editor.formatting.formatter import format_text
from relaylite.editor.server import completion, describing, renaming
from relaylite.editor.server.analysis import Analysis
from relaylite.editor.server.names import Kind
from relaylite.editor.server.positions import Positions
from relaylite.errors import Diagnostic, Error, Span
from relaylite.syntax.calls import find_operator
from relaylite.syntax.definitions import PRELUDE_PATH

_PAUSE = 0.02  # seconds for which a change waits for the next, so that a burst is checked once
_SEVERITIES = {
    "error": lsp.DiagnosticSeverity.Error,
    "warning": lsp.DiagnosticSeverity.Warning,
    "note": lsp.DiagnosticSeverity.Information,
}
_SYMBOL_KINDS = {
    Kind.VARIABLE: lsp.SymbolKind.Variable,
    Kind.FUNCTION: lsp.SymbolKind.Function,
    Kind.TYPE: lsp.SymbolKind.Enum,
    Kind.CONSTRUCTOR: lsp.SymbolKind.EnumMember,
}
_COMPLETION_KINDS = {
    "variable": lsp.CompletionItemKind.Variable,
    "function": lsp.CompletionItemKind.Function,
    "operator": lsp.CompletionItemKind.Operator,
    "attribute": lsp.CompletionItemKind.Property,
    "value": lsp.CompletionItemKind.EnumMember,
    "type": lsp.CompletionItemKind.Class,
    "keyword": lsp.CompletionItemKind.Keyword,
}


class _Document(NamedTuple):
    uri: str
    analysis: Analysis
    positions: Positions

    def location(self, start: int, end: int) -> lsp.Location:
        return lsp.Location(self.uri, self.positions.range(start, end))

    def range(self, span: Span | None) -> lsp.Range:
        """What has no place in the text is shown at its start."""
        start, end = (span.start, span.end) if span and self.analysis.is_own(span) else (0, 0)
        return self.positions.range(start, end)


class _Server(LanguageServer):
    def __init__(self) -> None:
        # Whole texts are sent, because pygls applies edits by Python's idea of a line.
        super().__init__("relaylite", version("relaylite"), lsp.TextDocumentSyncKind.Full)
        self.documents: dict[str, _Document] = {}

    def document(self, uri: str) -> _Document:
        """The analysis of a document as it is now."""
        text = self.workspace.get_text_document(uri).source
        if uri not in self.documents or self.documents[uri].analysis.text != text:
            self.documents[uri] = _Document(uri, Analysis(text), self.positions(text))
        return self.documents[uri]

    def positions(self, text: str) -> Positions:
        return Positions(text, self.workspace.position_codec.client_num_units)

    def place(self, id: lsp.TextDocumentIdentifier, at: lsp.Position) -> tuple[_Document, int]:
        document = self.document(id.uri)
        return document, document.positions.offset(at)

    def publish(self, uri: str, version: int) -> None:
        document = self.document(uri)
        found = [_diagnostic(document, each) for each in document.analysis.diagnostics]
        self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, found, version))


server = _Server()


def _place(document: _Document, span: Span | None) -> lsp.Location:
    """A span may be in a plugin."""
    if span and not document.analysis.is_own(span) and Path(span.source.name).is_file():
        where = server.positions(span.source.text).range(span.start, span.end)
        return lsp.Location(Path(span.source.name).resolve().as_uri(), where)
    return lsp.Location(document.uri, document.range(span))


def _diagnostic(document: _Document, diagnostic: Diagnostic) -> lsp.Diagnostic:
    related = [
        lsp.DiagnosticRelatedInformation(
            _place(document, note.span or diagnostic.span), note.message
        )
        for note in diagnostic.related
    ]
    return lsp.Diagnostic(
        document.range(diagnostic.span),
        diagnostic.message,
        _SEVERITIES[diagnostic.severity],
        source="relaylite",
        related_information=related or None,
    )


@contextmanager
def _refusals() -> Iterator[None]:
    """An Error becomes the request's failure, which the editor shows."""
    try:
        yield
    except Error as error:
        message = error.diagnostics[0].message
        raise JsonRpcException(message, lsp.LSPErrorCodes.RequestFailed.value) from None


def _markdown(text: str) -> lsp.MarkupContent:
    return lsp.MarkupContent(lsp.MarkupKind.Markdown, text)


@server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
def opened(params: lsp.DidOpenTextDocumentParams) -> None:
    server.publish(params.text_document.uri, params.text_document.version)


@server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
async def changed(params: lsp.DidChangeTextDocumentParams) -> None:
    uri, version = params.text_document.uri, params.text_document.version
    await asyncio.sleep(_PAUSE)
    if server.workspace.get_text_document(uri).version == version:
        server.publish(uri, version)


@server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
def closed(params: lsp.DidCloseTextDocumentParams) -> None:
    server.documents.pop(uri := params.text_document.uri, None)
    server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, []))


@server.feature(lsp.TEXT_DOCUMENT_HOVER)
def hover(params: lsp.HoverParams) -> lsp.Hover | None:
    document, offset = server.place(params.text_document, params.position)
    if (found := describing.hover(document.analysis, offset)) is None:
        return None
    return lsp.Hover(_markdown(found.markdown), document.positions.range(found.start, found.end))


@server.feature(lsp.TEXT_DOCUMENT_INLAY_HINT)
def inlay_hints(params: lsp.InlayHintParams) -> list[lsp.InlayHint]:
    _, analysis, positions = server.document(params.text_document.uri)
    start, end = positions.offset(params.range.start), positions.offset(params.range.end)
    return [
        lsp.InlayHint(positions.position(offset), label, lsp.InlayHintKind.Type)
        for offset, label in sorted(describing.hints(analysis, start, end))
    ]


@server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
def definition(params: lsp.DefinitionParams) -> lsp.Location | None:
    document, offset = server.place(params.text_document, params.position)
    if (mention := document.analysis.names.at(offset)) is None:
        words = document.analysis.path(offset)[-1:]
        span = next(map(describing.added_definition, words), None)
        return _place(document, span) if span else None
    name, tree = mention.symbol.name, mention.symbol.tree
    if tree is document.analysis.tree:
        return document.location(name.start, name.end)
    where = server.positions(tree.text).range(name.start, name.end)
    return lsp.Location(PRELUDE_PATH.resolve().as_uri(), where)


@server.feature(lsp.TEXT_DOCUMENT_REFERENCES)
def references(params: lsp.ReferenceParams) -> list[lsp.Location]:
    document, offset = server.place(params.text_document, params.position)
    mention = (names := document.analysis.names).at(offset)
    return [
        document.location(start, end)
        for start, end, symbol in (names.of(mention.symbol) if mention else ())
        if params.context.include_declaration
        or (symbol.tree, symbol.name.start) != (names.tree, start)
    ]


@server.feature(lsp.TEXT_DOCUMENT_PREPARE_RENAME)
def prepare_rename(params: lsp.PrepareRenameParams) -> lsp.Range:
    document, offset = server.place(params.text_document, params.position)
    with _refusals():
        start, end, _ = renaming.renamable(document.analysis, offset)
    return document.positions.range(start, end)


@server.feature(lsp.TEXT_DOCUMENT_RENAME)
def rename(params: lsp.RenameParams) -> lsp.WorkspaceEdit:
    document, offset = server.place(params.text_document, params.position)
    with _refusals():
        places = renaming.rename(document.analysis, offset, params.new_name)
    edits = [lsp.TextEdit(document.positions.range(m.start, m.end), name) for m, name in places]
    return lsp.WorkspaceEdit({document.uri: edits})


@server.feature(
    lsp.TEXT_DOCUMENT_COMPLETION,
    lsp.CompletionOptions(trigger_characters=["%", "@", "."], resolve_provider=True),
)
def complete(params: lsp.CompletionParams) -> list[lsp.CompletionItem]:
    document, offset = server.place(params.text_document, params.position)
    start, suggestions = completion.complete(document.analysis, offset)
    text = document.analysis.text
    closing_quote = start < offset and text[start] == text[offset : offset + 1] == '"'
    replaced = document.positions.range(start, offset + closing_quote)
    return [
        lsp.CompletionItem(
            text,
            kind=_COMPLETION_KINDS[sort],
            detail=detail or None,
            sort_text=f"{rank:06}",
            text_edit=lsp.TextEdit(replaced, text),
        )
        for rank, (text, sort, detail) in enumerate(suggestions)
    ]


@server.feature(lsp.COMPLETION_ITEM_RESOLVE)
def explain_completion(item: lsp.CompletionItem) -> lsp.CompletionItem:
    if item.kind == lsp.CompletionItemKind.Operator and (op := find_operator(item.label)):
        item.documentation = _markdown(describing.about_operator(op))
    return item


@server.feature(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def symbols(params: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol]:
    _, analysis, positions = server.document(params.text_document.uri)

    def symbol(entry: describing.Entry) -> lsp.DocumentSymbol:
        return lsp.DocumentSymbol(
            entry.name.text,
            _SYMBOL_KINDS[entry.kind],
            positions.range(entry.whole.start, max(entry.whole.end, entry.name.end)),
            positions.range(entry.name.start, entry.name.end),
            detail=entry.detail or None,
            children=[symbol(child) for child in entry.children],
        )

    return [symbol(entry) for entry in describing.outline(analysis)]


@server.feature(lsp.TEXT_DOCUMENT_FORMATTING)
def formatting(params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit]:
    _, analysis, positions = server.document(params.text_document.uri)
    if analysis.tree.errors:  # they are on show already, and this may be called on every save
        return []
    with _refusals():
        formatted = format_text(analysis.text, "the document")
    whole = positions.range(0, len(analysis.text))
    return [] if formatted == analysis.text else [lsp.TextEdit(whole, formatted)]
