package differential

import (
	"bytes"
	"slices"
)

// Quorate's index cuts keys into chunks of this size.
const keyChunkBytes = 480

// keyPool picks the keys of an episode. With few of them requests collide all the time; with
// many, ranges get long.
func (g *generator) keyPool() [][]byte {
	longShare := oneOf(g, 0, 15, 15, 80)
	keys := make([][]byte, oneOf(g, 6, 20, 40, 90))
	for i := range keys {
		switch {
		case g.percent(longShare):
			keys[i] = g.longKey()
		case g.percent(25):
			keys[i] = g.word("\x00\x01\x7f\x80\xfe\xff", 1+g.IntN(3))
		default:
			keys[i] = g.word("abm/z", 1+g.IntN(3))
		}
	}
	return keys
}

// longKey shares a long prefix with the others, and ends or branches near a chunk's edge.
func (g *generator) longKey() []byte {
	length := keyChunkBytes*oneOf(g, 1, 1, 1, 2, 2, 3, 9) + oneOf(g, -1, 0, 1)
	if g.percent(15) {
		length = 400 + g.IntN(4000)
	}
	key := bytes.Repeat([]byte("k"), length)
	if g.percent(60) {
		position := oneOf(g, length-1, length-1, length-2, keyChunkBytes-1, keyChunkBytes)
		key[min(position, length-1)] = oneOf[byte](g, 0x00, 'a', 'z', 0xff)
	}
	return key
}

func (g *generator) word(alphabet string, length int) []byte {
	word := make([]byte, length)
	for i := range word {
		word[i] = alphabet[g.IntN(len(alphabet))]
	}
	return word
}

// key is mostly from the pool, sometimes a neighbour of one that is, and rarely empty.
func (g *generator) key() []byte {
	key := oneOf(g, g.keys...)
	switch roll := g.IntN(200); {
	case roll == 0:
		return nil
	case roll < 5:
		return slices.Concat(key, []byte{0})
	case roll < 10 && len(key) > 1:
		return key[:len(key)-1]
	default:
		return key
	}
}

// span is a single key with the given chance, and otherwise any kind of range, empty ones too.
func (g *generator) span(singleChance int) (key, end []byte) {
	key = g.key()
	if g.percent(singleChance) {
		return key, nil
	}
	switch roll := g.IntN(100); {
	case roll < 20:
		return []byte{0}, []byte(openEnd)
	case roll < 35:
		return key, []byte(openEnd)
	case roll < 60:
		key = key[:min(len(key), oneOf(g, 1, 2, keyChunkBytes, 2*keyChunkBytes))]
		return key, prefixEnd(key)
	case roll < 63:
		return key, key
	}
	end = g.key()
	if bytes.Compare(key, end) > 0 && g.percent(85) {
		return end, key
	}
	return key, end
}

func prefixEnd(prefix []byte) []byte {
	for i, last := range slices.Backward(prefix) {
		if last < 0xff {
			return slices.Concat(prefix[:i], []byte{last + 1})
		}
	}
	return []byte(openEnd)
}

// value is mostly one of a few, so that compares succeed and sorts have ties.
func (g *generator) value() []byte {
	if g.percent(4) {
		return bytes.Repeat([]byte("v"), g.IntN(6000))
	}
	return g.word("xy\x00\xff", g.IntN(3))
}
