from trialkit.formats.store_transfer import Parcel, packed, unpack  # noqa: F401
