import pytest

import jaxcnn as jc


def test_a_list_of_layers_over_several_lines_is_a_sequential():
    text = """
        Conv(20, [9, 9], padding="same"), jc.Relu(),  # a comment
        Dense(10),
    """
    model = jc.Sequential(jc.Conv(20, (9, 9), padding="same"), jc.Relu(), jc.Dense(10))
    assert jc.parse_model(text) == model


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a model"),
        ("3", "not a model"),
        ("Conv(8, 3", "Cannot read"),
        ("(" * 5000, "Cannot read"),
        ("ReLU()", "Did you mean Relu"),
        ("Relu, Dense(2)", r"as in Relu\(\)"),
        ("AvgPool2d(2)", "Did you mean MeanPool"),
        ("Flatten()", "Leave it out"),
        ("Conv(8)", "missing a required argument: 'size'"),
        ("Conv(8, 3, strides=2)", "takes maps, size, stride"),
        ("Conv(8, 3, padding=same)", "in quotes"),
        ("Conv(8, 3, padding='full')", "padding must be"),
        ("Conv(0, 3)", "maps must be"),
        ("Conv(8, 2.5)", "size must be"),
        ("Conv(2, 3, connections=((0,),))", "2 rows"),
        ("Dense(2, initializer='xavier')", "he, glorot"),
        ("Dropout(1)", "rate must be"),
        ("Sequential(3)", "takes layers"),
        ("__import__('os').getcwd()", "neither a layer nor"),
        ("Dense(len('ab'))", "Unknown layer len"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(jc.Error, match=message):
        jc.parse_model(text)
