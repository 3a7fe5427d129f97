"""`lower.decode` of constants takes no step: products pack its codes, and others get its values."""

from relaylite.ops.lowered_integers import Decode
from relaylite.planning.draft import Draft
from relaylite.planning.maps import call_of
from relaylite.planning.stages import Stage
from relaylite.planning.target import Unsupported
from relaylite.planning.views import Encoded, Storage, View
from relaylite.targets.cpu.library import Library


class DecodeLauncher:
    def __init__(self, library: Library, stage: Stage) -> None:
        assert stage.anchor is not None
        self.call, self.var = call_of(stage.anchor), stage.anchor.var

    def __call__(self, draft: Draft) -> View:
        op, operands = self.call.op, [draft.view(arg) for arg in self.call.args]
        assert isinstance(op, Decode)
        if not all(view.is_constant for view in operands):
            raise Unsupported("its operands are no constants")

        def decoded() -> View:
            view = View.whole(Storage.CONSTANT, draft.tensor(self.var))
            view.buffer.encoded = Encoded(op, tuple(map(View.constant, operands)))
            return view

        return operands[0].once((op, *operands[1:]), decoded)
