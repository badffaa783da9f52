"""Ratings in stars, which recorded outputs and manual grades share."""

from trialkit.values.text import format_score

DEFAULT_SCALE = 5
MIN_SCALE = 2
MAX_SCALE = 20
SCALE_ADVICE = f"give the highest number of stars, from {MIN_SCALE} to {MAX_SCALE}"


def is_valid_scale(scale: object) -> bool:
    return type(scale) is int and MIN_SCALE <= scale <= MAX_SCALE


def format_grade_value(value: float | None, scale: int | None, passed: bool | None) -> str:
    """Format a value from 0 to 1 for a person to read: in stars if it has a scale, and empty if there is none."""
    if value is None:
        return ""
    if not scale:
        return format_score(value, failed=passed is False)
    rating = round(1 + value * (scale - 1))
    if scale > MAX_SCALE:  # A judge's scale can go up to 100.
        return f"{rating} of {scale}"
    return draw_stars(rating, scale)


def draw_stars(rating: float, scale: int) -> str:
    """Draw a rating as ★★★★☆. One that is not whole is followed by its number. One off the scale is only a number."""
    if not is_valid_scale(scale) or not 0 <= rating <= scale:
        return f"{rating:g}"
    filled = int(rating + 0.5)
    stars = "★" * filled + "☆" * (scale - filled)
    if rating == filled:
        return stars
    return f"{stars} {rating:g}"
