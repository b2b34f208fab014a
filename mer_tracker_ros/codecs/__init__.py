"""Decoders for the payloads of event_camera_msgs/EventPacket."""

from mer_tracker_ros.codecs.decoder import ENCODINGS, Decoded, EventDecoder

__all__ = ["ENCODINGS", "Decoded", "EventDecoder"]
