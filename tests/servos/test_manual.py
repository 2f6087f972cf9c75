from tests.servos import manual


def test_the_manual_lists_the_table_of_parameters():
    assert manual.PAGE.read_text("utf-8") == manual.current_page(), "run: python -m tests.servos.manual"
