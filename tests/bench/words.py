"""What requests and replies are made of."""

VOCABULARY = """the a of to and in that is for it with as on not this but when then after before should
could fails returns reads writes order invoice customer refund queue worker retry timeout schema column index
migration request handler cache config token branch commit test fixture value total currency address
warehouse shipment report deadline because although already missing empty stale first second every"""
WORDS = VOCABULARY.split()

LAST_WORD = "FINIS"
REPLY_TEXT = "The order left the warehouse on Tuesday and should arrive within three days. " * 3 + LAST_WORD
