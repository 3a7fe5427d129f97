"""One text for every highlighter, and what each has to make of it."""

TEXT = """\
#[version = "0.0.5"]
type Shape { Point }  // a line comment, def
def @main(%input.1: Tensor[(?, 4), bfloat16], %onnx::Conv_1: bool, %a/b-1/c: int8) {
  /* outer /* inner */
     still a comment */ let %"odd name" = nn.relu(%input.1);
  %12 = cumsum(meta[relay.Constant][0] /* ty=int8 span=odd/*:0:0 */, reverse=True, dtype="int8");
  match? (reverse(%12.345, axis=0)) { _ => nn.relu6(-1e-05f) * inff }
}

#[metadata]
{
  "root": 77,
  "attrs": "/* if"
}
else
"""
# The first occurrence of each part has to be of that sort throughout.
SORTS = {
    '#[version = "0.0.5"]': "directive",
    "type": "keyword",
    "Point": "constructor",
    "// a line comment, def": "comment",
    "@main": "global",
    "%input.1": "variable",
    "Tensor": "type",
    "bfloat16": "type",
    "%onnx::Conv_1": "variable",
    "%a/b-1/c": "variable",
    "still a comment */": "comment",
    "let": "keyword",
    '%"odd name"': "variable",
    "nn.relu": "operator",
    "%12": "variable",
    "meta[relay.Constant][0]": "constant",
    "/* ty=int8 span=odd/*:0:0 */": "comment",
    "reverse": "attribute",
    "True": "constant",
    '"int8"': "string",
    "match?": "keyword",
    ".345": "number",
    "relu6": "plain",
    "1e-05f": "number",
    "inff": "number",
    "#[metadata]": "directive",
    '"root": 77': "comment",
    '"/* if"': "comment",
    "else": "keyword",
}


def sorts_found(styles, sorts):
    """`styles` has one entry for each character of TEXT but its line breaks."""
    flat = TEXT.replace("\n", "")
    assert len(styles) == len(flat)
    places = {part: slice(flat.index(part), flat.index(part) + len(part)) for part in SORTS}
    return {
        part: " ".join(sorted({sorts.get(style, "plain") for style in styles[place]}))
        for part, place in places.items()
    }
