"""Sound files as recorders, phones and browsers leave them."""

import io
import math
import os
import types
import wave

import av
import numpy as np
import pytest
import soundfile
from scipy.signal import correlate, resample_poly

from hw_sim.errors import InputError
from nmcil.data import FrontEnd, decoding, load_data, pcm, read_inputs, read_pcm
from nmcil.data.files import list_folder
from nmcil.data.sound import sound_format

RATE = 48_000


def sweep(rate=RATE, seconds=2):
    t = np.arange(rate * seconds) / rate
    return (0.5 * np.sin(2 * np.pi * (300 + 400 * t) * t) * np.sin(np.pi * t / seconds)).astype(np.float32)


def encode(path, container, codec, streamed=False, video=False, **options):
    """A recorder that streams cannot go back to write the length."""
    buffer = io.BytesIO()
    target = types.SimpleNamespace(write=buffer.write) if streamed else buffer
    with av.open(target, "w", container, options) as file:
        pictures = video and file.add_stream("mpeg4", rate=1, width=16, height=16)
        sound = codec and file.add_stream(codec, rate=RATE, layout="mono")
        if pictures:
            for _ in range(3):
                file.mux(pictures.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
            file.mux(pictures.encode())
        if sound:
            frame = av.AudioFrame.from_ndarray(sweep()[None], "flt", "mono")
            frame.rate, frame.pts = RATE, 0
            file.mux([*sound.encode(frame), *sound.encode()])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(buffer.getvalue())
    return path


def assert_is_the_sweep(path):
    heard, made = read_pcm(path, 8000).astype(float), sweep(8000)
    assert 0 <= len(heard) - len(made) < 800  # codecs pad the ends
    assert correlate(heard, made).max() > 0.9 * np.linalg.norm(heard) * np.linalg.norm(made)


@pytest.mark.parametrize(
    ("name", "container", "codec", "options"),
    [
        ("a.m4a", "ipod", "aac", {}),
        ("a.m4a", "ipod", "alac", {}),
        ("a.3gp", "3gp", "aac", {}),
        ("a.mp4", "mp4", "aac", {"video": True}),
        ("a.mkv", "matroska", "flac", {"video": True}),
        ("a.webm", "webm", "libopus", {}),
        ("webm.wav", "webm", "libopus", {}),
        ("a.opus", "ogg", "libopus", {}),
        ("a.mp3", "mp3", "libmp3lame", {}),
        ("a.caf", "caf", "pcm_s16be", {}),
        ("a.aiff", "aiff", "pcm_s24be", {}),
        ("a.au", "au", "pcm_mulaw", {}),
        ("a.wav", "wav", "pcm_s16le", {"rf64": "always"}),
    ],
)
def test_a_whole_file_is_read_and_a_cut_one_is_refused(tmp_path, name, container, codec, options):
    path = encode(tmp_path / name, container, codec, **options)
    assert_is_the_sweep(path)
    os.truncate(path, path.stat().st_size * 9 // 10)
    with pytest.raises(InputError, match=f"{name} is shorter than its header says"):
        read_pcm(path, 8000)


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("wav", "pcm_s16le", {}),
        ("wav", "pcm_s16le", {"rf64": "always"}),
        ("aiff", "pcm_s16be", {}),
        ("caf", "pcm_s16be", {}),
        ("flac", "flac", {}),
        ("mp3", "libmp3lame", {}),
        ("adts", "aac", {}),
        ("webm", "libopus", {"live": "1"}),
        ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "300000"}),
    ],
)
def test_a_file_that_states_no_length_is_read_to_its_end(tmp_path, container, codec, options):
    assert_is_the_sweep(encode(tmp_path / "blob", container, codec, streamed=True, **options))


@pytest.mark.parametrize("stated", [0, 1000])
def test_a_wav_header_that_was_never_brought_up_to_date(tmp_path, stated):
    values = np.rint(sweep(8000) * 32767).astype("<i2")
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(values[:stated])
    path.write_bytes(path.read_bytes() + values[stated:].tobytes())
    assert np.array_equal(read_pcm(path, 8000), values)


def test_placeholders_as_sox_writes_them_are_no_length(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", sweep(8000), 8000, "ULAW")
    content = bytearray(path.read_bytes())
    for position in 4, content.index(b"fact") + 8, content.index(b"data") + 4:
        content[position : position + 4] = (0x7FFFF000).to_bytes(4, "little")
    path.write_bytes(content)
    assert_is_the_sweep(path)


def test_a_tag_behind_the_sound_is_no_sound(tmp_path, rng):
    soundfile.write(path := tmp_path / "a.wav", sweep(8000), 8000)
    path.write_bytes(path.read_bytes() + b"id3 " + (9000).to_bytes(4, "little") + rng.bytes(9000))
    assert len(read_pcm(path, 8000)) == 16_000


def test_gsm_is_decoded_as_libsndfile_does_it(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", sweep(8000), 8000, subtype="GSM610")
    with soundfile.SoundFile(path) as file:
        theirs = file.read(16_000)
    assert abs(read_pcm(path, 8000) - theirs / abs(theirs).max() * 32767).max() <= 0.5


def test_files_joined_end_to_end_may_differ_in_rate(tmp_path):
    soundfile.write(tmp_path / "b.mp3", np.c_[sweep(22_050), sweep(22_050)], 22_050)
    first = encode(tmp_path / "a.mp3", "mp3", "libmp3lame").read_bytes()
    (tmp_path / "both.mp3").write_bytes(first + (tmp_path / "b.mp3").read_bytes())
    assert len(read_pcm(tmp_path / "both.mp3", 8000)) / 8000 == pytest.approx(4.1, abs=0.1)


def test_a_flipped_bit_in_flac_is_found(tmp_path, rng):
    soundfile.write(path := tmp_path / "a.flac", rng.uniform(-1, 1, 20_000), 8000)
    content = bytearray(path.read_bytes())
    content[20_000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"a\.flac is (damaged|shorter)"):
        read_pcm(path, 8000)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.wav", "ffconcat version 1.0\nfile other.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_no_other_file_is_read(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "other.mp3", "mp3", "libmp3lame")
    (tmp_path / name).write_text(text)
    with av.open(name) as file:  # FFmpeg would follow it
        assert next(file.decode(audio=0))
    with pytest.raises(InputError, match="not a sound file"):
        read_pcm(name, 8000)


def whole_at_once(path, rate):
    """What stored networks were trained on, by libsndfile and SciPy."""
    values, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
    common = math.gcd(rate, own_rate)
    mono = resample_poly(values.mean(1, dtype=float), rate // common, own_rate // common, padtype="mean")
    return np.rint(mono / abs(mono).max() * 32767)


@pytest.mark.parametrize(
    ("name", "subtype", "own_rate", "channels", "rate"),
    [
        ("a.wav", "PCM_16", 44_100, 2, 8000),
        ("a.flac", "PCM_24", 48_000, 2, 16_000),
        ("a.wav", "FLOAT", 11_025, 9, 16_000),
        ("a.wav", "PCM_U8", 8000, 1, 16_000),
        ("a.flac", "PCM_S8", 8000, 1, 8000),
        ("a.wav", "ULAW", 7999, 1, 8000),
    ],
)
def test_pcm_is_that_of_libsndfile_and_scipy(
    tmp_path, rng, monkeypatch, name, subtype, own_rate, channels, rate
):
    path, values = (
        tmp_path / name,
        sweep(own_rate, 5)[:, None] + rng.normal(0.1, 0.01, (5 * own_rate, channels)),
    )
    soundfile.write(path, values, own_rate, subtype)
    expected = whole_at_once(path, rate)
    assert np.array_equal(read_pcm(path, rate), expected)
    monkeypatch.setattr(decoding, "_PIECE_VALUES", 30_000)
    assert abs(read_pcm(path, rate) - expected).max() <= 2  # each piece takes off its own offset
    soundfile.write(path, values[:3], own_rate, subtype)
    assert np.array_equal(read_pcm(path, rate), whole_at_once(path, rate))


def test_the_front_end_gives_the_same_levels_in_blocks(rng, monkeypatch):
    values = rng.integers(-32768, 32768, 9999, dtype=np.int16)
    whole = FrontEnd().frames(values)
    monkeypatch.setattr("export.model.mel._BLOCK", 7)
    assert np.array_equal(FrontEnd().frames(values), whole)


@pytest.mark.parametrize("streamed", [False, True])
def test_the_limit_holds_with_or_without_a_stated_length(tmp_path, monkeypatch, streamed):
    monkeypatch.setattr(pcm, "MAX_SOUND_VALUES", 15_000)
    with pytest.raises(InputError, match="longer than the limit"):
        read_pcm(encode(tmp_path / "a.flac", "flac", "flac", streamed), 8000)


def test_clips_from_phones_and_browsers_make_classes(tmp_path):
    for name in "a", "b":
        encode(tmp_path / name / "memo.m4a", "ipod", "aac")
        encode(tmp_path / name / "film.mp4", "mp4", "aac", video=True)
        encode(tmp_path / name / "blob", "webm", "libopus", streamed=True)
    listing = list_folder(tmp_path)
    assert len(listing.root.samples) == 6 and not listing.skipped
    like = sound_format(FrontEnd(), 50)
    assert read_inputs(tmp_path, like)[1].shape == (6, 50, 32)
    with pytest.raises(InputError, match=r"mute\.mp4 holds no sound"):
        load_data(encode(tmp_path / "a" / "mute.mp4", "mp4", None, video=True).parents[1])


def test_videos_among_photos_are_passed_over_but_a_class_of_them_is_not(tmp_path, image_folder):
    image_folder(tmp_path, "a", "b", count=2)
    for i in range(5):
        encode(tmp_path / "a" / f"{i}.mov", "mov", "aac", video=True)
    assert load_data(tmp_path).input.noun == "colour images"
    encode(tmp_path / "c" / "0.mov", "mov", "aac", video=True)
    with pytest.raises(InputError, match="none like those of the other classes"):
        load_data(tmp_path)
