package split

var recentCharacters = []classRange{}
